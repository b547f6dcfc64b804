# shellcheck shell=bash
# The development cluster from packages, for machines with no Docker engine. kind.sh has the same functions.
#
# A node lives in a slot of the cache: images*/ outlast it, run/ does not. The node's supervisor holds the slot's
# lock, so a slot whose lock is free holds at most the leftovers of a killed run, and any clone may take it.
# shellcheck source=hack/cluster/buildah.sh
source "$ROOT/hack/cluster/buildah.sh"
# shellcheck source=hack/cluster/cgroups.sh
source "$ROOT/hack/cluster/cgroups.sh"
SLOTS=$CACHE/nodes

# The lock is shared, so that two of these checks cannot mistake each other for a supervisor.
slot_is_free() { flock --shared --nonblock "$1/lock" true; }

own_slot() {
  local slot
  for slot in "$SLOTS"/*; do
    if [[ -f $slot/run/owner && $(<"$slot/run/owner") == "$ROOT" ]] && ! slot_is_free "$slot"; then
      echo "$slot"
      return
    fi
  done
  return 1
}

check_host() {
  local remedy="start a Docker engine and install kind"
  [[ $(uname) == Linux ]] || die "a cluster without Docker needs Linux: $remedy" "$CANNOT_HOST"
  ((EUID == 0)) || die "a cluster without Docker needs root: use sudo, or $remedy" "$CANNOT_HOST"
  unshare --net --mount --pid --cgroup --fork true || die "this machine does not allow namespaces: $remedy" "$CANNOT_HOST"
  parent_cgroups >/dev/null
}

is_running() { [[ -f $STATE/kubeconfig ]] && own_slot >/dev/null; }
node_name() { if ((NODE == 2)); then echo rungwise-node-2; else echo rungwise-node; fi; }

on_node() {
  local run enter=(nsenter --net --mount --pid --uts --ipc --target)
  run=$(own_slot)/run
  if ((NODE == 2)); then set -- "${enter[@]}" "$(<"$run/second/node.pid")" "$@"; fi
  "${enter[@]}" "$(<"$run/node.pid")" "$@"
}

exec_in_network() { exec nsenter --target "$(<"$(own_slot)/run/node.pid")" --net "$@"; }

second_node_runs() { [[ -d $(own_slot)/run/second && ! -e $(own_slot)/run/second-node.stopped ]]; }
second_node_has_booted() { [[ -e $(own_slot)/run/second/booted ]]; }
start_second_node() { rm -f "$(own_slot)/run/second-node.stopped"; }

stop_second_node() {
  second_node_runs || return 0
  stop_daemon second-node
  rm -f "$(own_slot)/run/second/booted"
}

clear_free_slots() {
  local slot
  for slot in "$SLOTS"/*; do
    if [[ -d $slot/run ]] && slot_is_free "$slot"; then
      remove_cgroups "$slot/run/cgroups"
      rm -rf "$slot/run"
    fi
  done
}

take_slot() {
  local number=0 slot
  while slot=$SLOTS/$number && mkdir -p "$slot" && ! slot_is_free "$slot"; do ((++number)); done
  chmod 700 "$slot"
  mkdir -p "$slot/run/logs"
  echo "$ROOT" >"$slot/run/owner"
  ln -sfn "$slot/run/logs" "$STATE/logs"
  setsid --fork "$ROOT/hack/cluster/supervisor.sh" "$slot" </dev/null >"$slot/run/logs/node.log" 2>&1
  wait_for 20 "the node's supervisor" test -s "$slot/run/node.pid"
}

node_is_up_or_dead() { [[ -f $STATE/kubeconfig ]] || ! own_slot; }

start_cluster() {
  stop_cluster
  rm -f "$STATE/kubeconfig"
  find "$STATE/volumes" -mindepth 1 -delete
  locked images build_pause_image
  locked slots take_slot
  wait_for 120 "the node to start" node_is_up_or_dead
  is_running || die "the node stopped while starting: $(tail -n 5 "$STATE/logs/node.log")" "$CANNOT_HOST"
}

stop_cluster() {
  local slot
  if slot=$(own_slot); then
    kill "$(<"$slot/run/supervisor.pid")"
    wait_for 60 "the node to stop" slot_is_free "$slot"
  fi
  locked slots clear_free_slots
}

stop_daemon() {
  local run
  run=$(own_slot)/run
  touch "$run/$1.stopped"
  NODE=1 on_node sh -c "kill -KILL $(<"$run/$1.pid")"
}
stop_api_server() { stop_daemon kube-apiserver; }
start_api_server() { rm -f "$(own_slot)/run/kube-apiserver.stopped"; }
