# shellcheck shell=bash disable=SC2034
# Paths and small helpers shared by the scripts in this folder.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
STATE=$ROOT/.cluster
CACHE=${RUNGWISE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rungwise}
PRETEND_GPUS=4                         # on each node
NODE=1                                 # the node that on_node and node_name mean
NODE_VOLUMES=/var/lib/rungwise-volumes # where every node sees $STATE/volumes
CANNOT_HOST=3                          # exit status when this machine cannot run a cluster
PATH=$STATE/bin:$PATH:/usr/sbin:/sbin

say() { printf '==> %s\n' "$*" >&2; }
die() {
  printf 'error: %s\n' "$1" >&2
  exit "${2:-1}"
}
have() { command -v "$1" >/dev/null; }
digest() { sha256sum | cut -c1-16; }

# Both name the development cluster outright, so the user's own context is never touched.
kubectl() { command kubectl --kubeconfig "$STATE/kubeconfig" "$@"; }
helm() { command helm --kubeconfig "$STATE/kubeconfig" --kube-context "$(kubectl config current-context)" "$@"; }

# wait_for SECONDS DESCRIPTION COMMAND...
wait_for() {
  local limit=$1 what=$2 started=$SECONDS
  shift 2
  until "$@" >/dev/null 2>&1; do
    ((SECONDS - started < limit)) || die "waited $limit s for $what; see $STATE/logs"
    sleep 0.2
  done
}

# locked NAME COMMAND...: clones share the cache, so they take turns at writing to it.
locked() {
  mkdir -p "$CACHE"
  (
    flock 8
    "${@:2}"
  ) 8>"$CACHE/$1.lock"
}

# Prints "kind" or "packages": what runs now, or else what would be started.
backend() {
  if [[ -f $STATE/backend ]]; then
    cat "$STATE/backend"
  elif [[ -n ${RUNGWISE_CLUSTER:-} ]]; then
    [[ $RUNGWISE_CLUSTER =~ ^(kind|packages)$ ]] || die "RUNGWISE_CLUSTER must be kind or packages, got $RUNGWISE_CLUSTER"
    echo "$RUNGWISE_CLUSTER"
  elif docker info >/dev/null 2>&1; then
    echo kind
  else
    echo packages
  fi
}
