#!/usr/bin/env bash
# Installs the programs that one job needs, or says exactly which are missing.
# Usage: tools.sh kind|packages|test|dataset
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"

debian_packages() {
  local package missing=()
  have dpkg-query || die "this needs Debian or Ubuntu, for the packages: $*" $CANNOT_HOST
  for package in "$@"; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || die "run: sudo apt-get install --no-install-recommends ${missing[*]}" $CANNOT_HOST
  say "Installing ${missing[*]}"
  # One broken third-party source must not stop the packages that can be had.
  apt-get update -qq || true
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

create_conda_environment() {
  local prefix=$1 installer
  shift
  [[ ! -f $prefix/complete ]] || return 0
  installer=$(type -P micromamba mamba conda | head -1) || true
  [[ -n $installer ]] || die "install micromamba, mamba or conda, to get from conda-forge: $*" $CANNOT_HOST
  say "Installing $*"
  rm -rf "$prefix"
  "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >/dev/null
  touch "$prefix/complete"
}

# conda_programs "PROGRAM..." PACKAGE...: links each program into .cluster/bin.
conda_programs() {
  local program programs=$1 prefix
  shift
  prefix=$CACHE/tools/$(digest <<<"$*")
  locked tools create_conda_environment "$prefix" "$@"
  for program in $programs; do ln -sfn "$prefix/bin/$program" "$STATE/bin/$program"; done
}

# found_or_conda PROGRAM PACKAGE: the user's own copy will do.
found_or_conda() {
  local found
  [[ ! -x $STATE/bin/$1 ]] || return 0
  if found=$(type -P "$1"); then
    ln -sfn "$found" "$STATE/bin/$1"
  elif have micromamba || have mamba || have conda; then
    conda_programs "$1" "$2"
  else
    die "$1 is missing: install it, or micromamba, through which this script can" $CANNOT_HOST
  fi
}

mkdir -p "$STATE/bin"
case ${1:-} in
kind)
  found_or_conda kind kubernetes-kind
  found_or_conda kubectl kubernetes-client=1.34
  found_or_conda helm kubernetes-helm=4
  ;;
packages)
  debian_packages buildah catatonit conntrack containerd containernetworking-plugins debian-archive-keyring \
    etcd-server iproute2 iptables mmdebstrap mount nftables openssl runc socat
  conda_programs "kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl helm coredns" \
    kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 kubernetes-helm=4 coredns
  ;;
test)
  have promtool || debian_packages prometheus
  have shellcheck || debian_packages shellcheck
  have chromium || have google-chrome || debian_packages chromium
  have git || debian_packages git
  have openssl || debian_packages openssl
  [[ -d /usr/share/datasets/fashion-mnist ]] || debian_packages dataset-fashion-mnist
  have npm || conda_programs "node npm" nodejs=22
  found_or_conda actionlint actionlint
  found_or_conda weed seaweedfs
  found_or_conda helm kubernetes-helm=4
  ;;
dataset)
  [[ -d /usr/share/datasets/fashion-mnist ]] || debian_packages dataset-fashion-mnist
  ;;
*) die "usage: tools.sh kind|packages|test|dataset" ;;
esac
