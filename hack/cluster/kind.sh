# shellcheck shell=bash
# The development cluster on kind. packages.sh has the same functions.
KIND_CLUSTER=rungwise-$(digest <<<"$ROOT" | cut -c1-6) # one cluster for each clone
KIND_NODE=$KIND_CLUSTER-control-plane
KIND_WORKER=$KIND_CLUSTER-worker
API_SERVER_MANIFEST=/etc/kubernetes/manifests/kube-apiserver.yaml

check_host() { docker info >/dev/null 2>&1 || die "kind needs a Docker engine, and none answers" "$CANNOT_HOST"; }
container_runs() { [[ $(docker inspect -f '{{.State.Running}}' "$1" 2>/dev/null) == true ]]; }
is_running() { [[ -f $STATE/kubeconfig ]] && container_runs "$KIND_NODE"; }
node_name() { if ((NODE == 2)); then echo "$KIND_WORKER"; else echo "$KIND_NODE"; fi; }
on_node() { docker exec -i "$(node_name)" "$@"; }

# Entering a namespace needs root. Docker does it for a user, who keeps their own identity and files.
# The variables go by name, which keeps their values off the command line. PATH must first find chroot in the image.
exec_in_network() {
  local variables
  mapfile -t variables < <(compgen -e | grep -vx PATH | sed 's/^/--env=/')
  exec docker run --rm --init --interactive --network "container:$KIND_NODE" --volume /:/host --entrypoint chroot \
    "${variables[@]}" \
    "$(docker inspect -f '{{.Config.Image}}' "$KIND_NODE")" --userspec "$(id -u):$(id -g)" /host \
    env --chdir "$PWD" "PATH=$PATH" "$@"
}

second_node_runs() { container_runs "$KIND_WORKER"; }
second_node_has_booted() { NODE=2 on_node crictl info </dev/null; }
start_second_node() { docker start "$KIND_WORKER" >/dev/null; }
stop_second_node() { ! second_node_runs || docker kill "$KIND_WORKER" >/dev/null; }

# kind cannot add a node to a running cluster. So the worker is always made, and put away until it is wanted.
start_cluster() {
  stop_cluster
  (cd "$ROOT" && kind create cluster --name "$KIND_CLUSTER" --config hack/cluster/kind.yaml --kubeconfig "$STATE/kubeconfig")
  kubectl taint node "$KIND_NODE" node-role.kubernetes.io/control-plane-
  kubectl annotate storageclass standard storageclass.kubernetes.io/is-default-class-
  kubectl drain "$KIND_WORKER" --ignore-daemonsets --delete-emptydir-data
  stop_second_node
  kubectl delete node "$KIND_WORKER"
}

stop_cluster() {
  # Pods own the files in there, so only the node may remove them.
  on_node find "$NODE_VOLUMES" -mindepth 1 -delete </dev/null 2>/dev/null || true
  if have kind; then kind delete cluster --quiet --name "$KIND_CLUSTER" --kubeconfig "$STATE/kubeconfig"; fi
}

stop_api_server() {
  on_node sh -c "mv $API_SERVER_MANIFEST /root/ && crictl ps -q --name kube-apiserver | xargs -r crictl stop -t 0" </dev/null
}
start_api_server() { on_node sh -c "[ -f $API_SERVER_MANIFEST ] || mv /root/kube-apiserver.yaml $API_SERVER_MANIFEST" </dev/null; }

# build_image IMAGE DOCKERFILE
build_image() { docker build --build-arg PIP_EXTRA_INDEX_URL --tag "$1" --file "$ROOT/$2" "$ROOT"; }
load_image() { kind load docker-image --name "$KIND_CLUSTER" --nodes "$KIND_NODE" "$1"; }
