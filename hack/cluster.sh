#!/usr/bin/env bash
# The development cluster: kind where a Docker engine answers, else Kubernetes from packages.
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"
BACKEND=$(backend)
# shellcheck source=hack/cluster/packages.sh
source "$ROOT/hack/cluster/$BACKEND.sh"
# shellcheck source=hack/cluster/images.sh
source "$ROOT/hack/cluster/images.sh"

USAGE="usage: cluster.sh [--node 2] COMMAND
  up [1|2]                       start the cluster unless it runs already, and give it this many nodes
  down                           remove it, keeping the images that were built
  second-node start [IMAGE...]   add or boot the second node, with these of the first one's images (default: all)
  second-node stop|remove        cut its power; remove also deletes it from the cluster
  api-server stop|start|restart  kill the API server, or bring it back and wait until it is ready
  gpu NUMBER|all STATE           make a pretend GPU healthy, unhealthy, or failing when it is allocated
  kill-container ID              send SIGKILL to every process of a container
  tag IMAGE NAME                 give one of the node's images another name
  exec COMMAND...                run a command on the node
  net COMMAND...                 run a command of this machine in the first node's network, where pod addresses work"

api_is_ready() { kubectl get --raw /readyz --request-timeout 5s; }
api_is_down() { ! kubectl get --raw /version --request-timeout 2s; }

# set_gpus NUMBER|all STATE
set_gpus() {
  local numbers=$1 last=$((PRETEND_GPUS - 1))
  [[ $1 =~ ^(all|[0-$last])$ && $2 =~ ^(healthy|unhealthy|failing)$ ]] || die "$USAGE"
  [[ $1 != all ]] || numbers=$(seq -s ' ' 0 $last)
  on_node sh -c "mkdir -p /var/lib/rungwise-gpus && cd /var/lib/rungwise-gpus &&
    for n in $numbers; do echo $2 >.new && mv .new \$n; done" </dev/null
}

# What the Node says can be left over from before it stopped, so the device plugin has to answer as well.
node_has_gpus() {
  local name
  name=$(node_name)
  kubectl exec --namespace kube-system "$(kubectl get pods --namespace kube-system --output name \
    --selector app=pretend-gpus --field-selector "spec.nodeName=$name")" -- test -e /tmp/listed &&
    [[ $(kubectl get node "$name" -o 'jsonpath={.status.allocatable.nvidia\.com/gpu}{.spec.taints}') == "$PRETEND_GPUS" ]]
}

wait_for_node() {
  set_gpus all healthy
  wait_for 120 "the node $(node_name)" kubectl wait node "$(node_name)" --for condition=Ready --timeout 5s
  kubectl label node "$(node_name)" --overwrite "rungwise.dev/development-node=$NODE" >/dev/null
  kubectl uncordon "$(node_name)" >/dev/null
  wait_for 120 "the pretend GPUs of $(node_name)" node_has_gpus
}

up() {
  [[ $1 =~ ^[12]?$ ]] || die "the development cluster has 1 or 2 nodes, not $1"
  mkdir -p "$STATE/volumes"
  if ! is_running; then
    check_host
    "$ROOT/hack/tools.sh" "$BACKEND"
    say "Starting Kubernetes ($BACKEND)"
    echo "$BACKEND" >"$STATE/backend"
    rm -f "$STATE"/*.digest
    start_cluster
  fi
  start_api_server # a killed test may have left it stopped
  wait_for 120 "the API server" api_is_ready
  "$ROOT/hack/images.sh" addons
  sed "s/IMAGE_INPUTS/$(<"$STATE/addons.digest")/" "$ROOT/hack/cluster/addons/addons.yaml" | kubectl apply --filename - >/dev/null
  wait_for_node
  case $1 in
  1) second_node remove ;;
  2) second_node start ;;
  esac
  wait_for 60 "the default service account" kubectl get serviceaccount default
  say "The cluster is ready, with $PRETEND_GPUS pretend GPUs a node: export KUBECONFIG=$STATE/kubeconfig PATH=$STATE/bin:\$PATH"
}

second_node() {
  local NODE=2 images=("${@:2}") image
  case $1 in
  start)
    ((${#images[@]})) || mapfile -t images < <(basename --suffix .digest "$STATE"/*.digest)
    start_second_node
    wait_for 120 "the second node to boot" second_node_has_booted
    for image in addons "${images[@]}"; do locked images copy_to_second_node "$image"; done
    wait_for_node
    ;;
  stop) stop_second_node ;;
  remove)
    stop_second_node
    kubectl delete node "$(node_name)" --ignore-not-found >/dev/null
    # Their processes died with the node, and no kubelet is left to say so.
    kubectl delete pods --all-namespaces --field-selector "spec.nodeName=$(node_name)" --force >/dev/null 2>&1
    ;;
  *) die "$USAGE" ;;
  esac
}

down() {
  stop_cluster
  rm -rf "$STATE"/{backend,kubeconfig,logs,volumes}
  say "The cluster is gone"
}

api_server() {
  [[ $1 =~ ^(stop|start|restart)$ ]] || die "$USAGE"
  if [[ $1 != start ]]; then
    stop_api_server
    wait_for 60 "the API server to stop" api_is_down
  fi
  if [[ $1 != stop ]]; then
    start_api_server
    wait_for 120 "the API server" api_is_ready
  fi
}

require_running() { is_running || die "the development cluster is not running: run make cluster"; }

if [[ ${1:-} == --node ]]; then
  [[ ${2:-} =~ ^[12]$ ]] || die "$USAGE"
  NODE=$2
  shift 2
  ((NODE == 1)) || { require_running && second_node_runs; } || die "the second node is not running: run make cluster NODES=2"
fi
case ${1:-} in
up) locked "cluster-$(digest <<<"$ROOT")" up "${2:-}" ;;
down) locked "cluster-$(digest <<<"$ROOT")" down ;;
api-server)
  require_running
  api_server "${2:-}"
  ;;
second-node)
  require_running
  second_node "${2:-}" "${@:3}"
  ;;
gpu)
  require_running
  set_gpus "${2:-}" "${3:-}"
  ;;
tag) node_images tag --force "$2" "$3" ;;
kill-container)
  require_running
  on_node ctr --namespace k8s.io tasks kill --all --signal SIGKILL "${2:?$USAGE}"
  ;;
exec)
  require_running
  on_node "${@:2}"
  ;;
net)
  require_running
  exec_in_network "${@:2}"
  ;;
*) die "$USAGE" ;;
esac
