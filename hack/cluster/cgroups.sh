# shellcheck shell=bash
# The node's cgroups, made as close to the caller's own as the kernel allows so that pods stay within its limits.

has_cgroup_v2() { [[ -f /sys/fs/cgroup/cgroup.controllers ]]; }

# Prints the folders under which the node's groups go.
parent_cgroups() {
  local controllers path folder
  if has_cgroup_v2; then
    # A v2 group that holds processes cannot hand controllers down: take the nearest one that does.
    folder=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
    until [[ -w $folder && $(<"$folder/cgroup.subtree_control") =~ cpuset.*cpu.*memory.*pids ]]; do
      [[ ${folder%/} != /sys/fs/cgroup ]] ||
        die "no writable cgroup.subtree_control at or above this process's cgroup has cpuset, cpu, memory and pids" "$CANNOT_HOST"
      folder=$(dirname "$folder")
    done
    echo "${folder%/}"
    return
  fi
  while IFS=: read -r _ controllers path; do
    controllers=${controllers#name=}
    folder=/sys/fs/cgroup/${controllers:-unified}${path%/}
    [[ -d $folder ]] || continue
    [[ -w $folder ]] || die "$folder is read-only, so the node can have no cgroups" "$CANNOT_HOST"
    echo "$folder"
  done </proc/self/cgroup
}

# create_cgroups LIST NAME: notes each group in the file LIST before making it, so that none is ever forgotten.
create_cgroups() {
  local parent group setting
  for parent in $(parent_cgroups); do
    group=$parent/$2
    echo "$group" >>"$1"
    mkdir "$group"
    if ! has_cgroup_v2 && [[ -f $group/cpuset.cpus ]]; then
      for setting in cpuset.cpus cpuset.mems; do cat "$parent/$setting" >"$group/$setting"; done
    fi
  done
}

cgroup_is_removed() { [[ ! -d $1 ]] || find "$1" -depth -type d -exec rmdir {} +; }

# remove_cgroups LIST: the node's processes end with its PID namespace, so this only has to wait for that.
remove_cgroups() {
  local group
  [[ -f $1 ]] || return 0
  while read -r group; do wait_for 60 "$group to empty" cgroup_is_removed "$group"; done <"$1"
}
