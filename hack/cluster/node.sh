#!/usr/bin/env bash
# PID 1 of the first node, in private namespaces with no route out. When it ends, so does all the rest.
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=hack/cluster/boot.sh
source "$ROOT/hack/cluster/boot.sh"
# shellcheck source=hack/cluster/pki.sh
source "$ROOT/hack/cluster/pki.sh"
SLOT=$1 LOOPBACK_PORT=$2

admin() { command kubectl --kubeconfig "$PKI/admin.conf" "$@"; }

start_control_plane() {
  daemon etcd --data-dir etcd
  daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $FIRST_IP \
    --service-cluster-ip-range 10.96.0.0/16 --authorization-mode Node,RBAC --client-ca-file "$PKI/ca.crt" \
    --tls-cert-file "$PKI/api-server.crt" --tls-private-key-file "$PKI/api-server.key" \
    --kubelet-client-certificate "$PKI/kubelet-client.crt" --kubelet-client-key "$PKI/kubelet-client.key" \
    --kubelet-certificate-authority "$PKI/ca.crt" --kubelet-preferred-address-types InternalIP \
    --service-account-issuer https://kubernetes.default.svc --service-account-key-file "$PKI/service-accounts.key" \
    --service-account-signing-key-file "$PKI/service-accounts.key"
  daemon socat UNIX-LISTEN:api.sock,fork,unlink-early,mode=600,backlog=128 TCP:$FIRST_IP:6443,nodelay
  start_containerd
  wait_for 120 "the API server" admin get --raw /readyz

  local options=(--leader-elect=false --secure-port 0 --kube-api-qps 200 --kube-api-burst 400)
  daemon kube-controller-manager "${options[@]}" --kubeconfig "$PKI/controller-manager.conf" \
    --use-service-account-credentials --service-account-private-key-file "$PKI/service-accounts.key" \
    --root-ca-file "$PKI/ca.crt" --flex-volume-plugin-dir /var/lib/rungwise/volume-plugins \
    --pvclaimbinder-sync-period 2s
  daemon kube-scheduler "${options[@]}" --kubeconfig "$PKI/scheduler.conf"
}

start_dns() {
  admin create clusterrole coredns --verb list,watch --resource namespaces,services,endpoints,endpointslices
  admin create clusterrolebinding coredns --clusterrole coredns --user coredns
  daemon coredns -conf "$CONFIG/Corefile"
}

# Inside this node's namespaces and cgroups, so that it cannot outlive it.
second-node() { exec unshare --net --mount --pid --uts --ipc --fork --kill-child "$ROOT/hack/cluster/second_node.sh" "$SLOT"; }

cd "$SLOT/run"
if [[ ${3:-} != in-cgroups ]]; then
  join_cgroups
  exec unshare --cgroup "$0" "$@" in-cgroups
fi
umask 022
mount_cgroups
mount_private_folders "$SLOT/images"
PATH=/var/lib/rungwise/bin:$PATH
create_network $FIRST_NAME $FIRST_IP 02:00:0a:f4:00:01
create_pki "$PKI" "$LOOPBACK_PORT"
start_control_plane
start_kubelet $FIRST_NAME $FIRST_IP
start_dns
touch second-node.stopped
daemon second-node
install -m 600 "$PKI/outside.conf" "$STATE/kubeconfig.new"
mv "$STATE/kubeconfig.new" "$STATE/kubeconfig"
wait
