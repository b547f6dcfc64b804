#!/usr/bin/env bash
# PID 1 of the second node. Its only link is to the first. Killing it is a power cut, and starting it again a reboot.
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=hack/cluster/boot.sh
source "$ROOT/hack/cluster/boot.sh"
SLOT=$1

# Only until this node mounts its own /proc, in which it is process 1 itself.
first_node_ip() { nsenter --net=/proc/1/ns/net ip "$@"; }

link_to_first_node() {
  first_node_ip link delete second 2>/dev/null || true # the kernel removes the last one in its own time
  ip link add first type veth peer name second netns /proc/1/ns/net
  ip address add 10.246.0.2/30 dev first
  ip link set first up
  first_node_ip address add 10.246.0.1/30 dev second
  first_node_ip link set second up
  ip route add 10.244.0.0/16 via 10.246.0.1
  first_node_ip route add 10.245.0.0/16 via 10.246.0.2
}

mkdir -p "$SLOT/run/second" "$SLOT/run/logs/second"
cd "$SLOT/run/second"
if [[ ${2:-} != in-cgroups ]]; then
  remove_cgroups cgroups
  rm -f cgroups booted
  create_cgroups cgroups second-node
  join_cgroups
  exec unshare --cgroup "$0" "$@" in-cgroups
fi
ln -sfn ../logs/second logs
create_network $SECOND_NAME $SECOND_IP 02:00:0a:f5:00:01
link_to_first_node
mkdir -p -m 700 pki
cp "$PKI"/{ca.crt,proxy.conf,$SECOND_NAME.conf,$SECOND_NAME-server.*} pki/
umount --lazy /run /var/lib # the first node's, with its pods' mounts
mount_cgroups
mount_private_folders "$SLOT/images-2"
cp -a pki /var/lib/rungwise/
sed -i s/10.244.0.0/10.245.0.0/ "$CONFIG/pods.conflist"
start_containerd
start_kubelet $SECOND_NAME $SECOND_IP
wait_for 60 containerd ctr version
touch booted
wait
