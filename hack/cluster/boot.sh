# shellcheck shell=bash disable=SC2034
# What both nodes do as they start, in their own folder.
# shellcheck source=hack/cluster/cgroups.sh
source "$ROOT/hack/cluster/cgroups.sh"
CONFIG=/var/lib/rungwise/config PKI=/var/lib/rungwise/pki
FIRST_NAME=rungwise-node FIRST_IP=10.244.0.1
SECOND_NAME=rungwise-node-2 SECOND_IP=10.245.0.1

join_cgroups() {
  local group outside_pid
  while read -r group; do echo 0 >"$group/cgroup.procs"; done <cgroups
  read -r outside_pid _ </proc/self/stat # /proc is still the parent's
  echo "$outside_pid" >node.pid
}

mount_cgroups() {
  local controllers name controller
  if has_cgroup_v2; then
    mount -t sysfs sysfs /sys
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir /sys/fs/cgroup/daemons
    echo 0 >/sys/fs/cgroup/daemons/cgroup.procs
    read -ra controllers </sys/fs/cgroup/cgroup.controllers
    echo "${controllers[@]/#/+}" >/sys/fs/cgroup/cgroup.subtree_control
    return
  fi
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r _ name _; do
    [[ -n $name ]] || continue
    mkdir "/sys/fs/cgroup/${name#name=}"
    mount -t cgroup -o "${name/#name=/none,name=}" cgroup "/sys/fs/cgroup/${name#name=}"
    if [[ $name == *,* ]]; then
      for controller in ${name//,/ }; do ln -s "$name" "/sys/fs/cgroup/$controller"; done
    fi
  done </proc/self/cgroup
}

# mount_private_folders IMAGE_STORE
mount_private_folders() {
  local setting copy
  mount --make-rshared /
  mount -t proc proc /proc
  mkdir -p lib/{containerd,rungwise,rungwise-volumes} lib/rungwise/{bin,config} log sysctl "$1"
  mount --bind "$1" lib/containerd
  mount --bind "$STATE/volumes" lib/rungwise-volumes
  cp "$ROOT"/hack/cluster/config/* lib/rungwise/config/
  cp -P "$STATE"/bin/* lib/rungwise/bin/
  # The kubelet would set these for the whole machine. It finds them set already, in private copies.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    copy=sysctl/$(basename "${setting%=*}")
    echo "${setting#*=}" >"$copy"
    mount --bind "$copy" "/proc/sys/${setting%=*}"
  done
  mount -t tmpfs -o mode=755 tmpfs /run
  mount --bind log /var/log
  mount --rbind lib /var/lib
}

# daemon COMMAND...: runs it for ever, except while a file NAME.stopped exists.
daemon() {
  while :; do
    if [[ ! -e $1.stopped ]]; then
      "$@" >>"logs/$1.log" 2>&1 &
      echo $! >"$1.pid"
      wait $! || true
    fi
    sleep 0.2
  done &
}

# The image store outlives the node, and with it the records of the last run's containers.
forget_old_containers() {
  printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n' >bare.toml
  containerd --config bare.toml >>logs/containerd.log 2>&1 &
  local bare=$!
  wait_for 60 containerd test -S /run/containerd/containerd.sock
  ctr --namespace k8s.io containers list --quiet | xargs -r ctr --namespace k8s.io containers delete
  rm -rf /var/lib/containerd/io.containerd.grpc.v1.cri
  ctr --namespace k8s.io images import "$CACHE/pause.tar"
  kill $bare
  wait $bare || true
}

# create_network NAME ADDRESS MAC: without a fixed MAC, the bridge's would change as pods come and go.
create_network() {
  hostname "$1"
  ip link set lo up
  ip link add cni0 address "$3" type bridge
  ip address add "$2/16" dev cni0
  ip link set cni0 up
  ip route add 10.96.0.0/16 dev cni0
  echo 1 >/proc/sys/net/ipv4/ip_forward
}

start_containerd() {
  forget_old_containers
  daemon containerd --config "$CONFIG/containerd.toml"
}

# start_kubelet NAME ADDRESS
start_kubelet() {
  daemon kubelet --config "$CONFIG/kubelet.yaml" --kubeconfig "$PKI/$1.conf" --node-ip "$2" \
    --tls-cert-file "$PKI/$1-server.crt" --tls-private-key-file "$PKI/$1-server.key" --max-open-files "$(ulimit -Hn)"
  # Masquerading makes Services work between pods whether or not the kernel filters bridged traffic.
  daemon kube-proxy --kubeconfig "$PKI/proxy.conf" --proxy-mode nftables --masquerade-all --oom-score-adj 0 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
}
