# shellcheck shell=bash
# The nodes' image stores. Beside the tag dev, each image has a tag that names what it was built from.

node_images() { on_node ctr --namespace k8s.io images "$@" </dev/null; }
has_image() { [[ -n $(node_images list --quiet "name==$1") ]]; }

# remove_input_tags REPOSITORY
remove_input_tags() {
  local tag
  for tag in $(node_images list --quiet); do
    if [[ $tag == "$1":* && $tag != *:dev ]]; then node_images remove "$tag" >/dev/null; fi
  done
}

# copy_to_second_node NAME
copy_to_second_node() {
  local repository=localhost/rungwise/$1 key
  key=$(<"$STATE/$1.digest")
  ! NODE=2 has_image "$repository:$key" || return 0
  say "Copying the $1 image to the second node"
  NODE=2 remove_input_tags "$repository"
  NODE=1 node_images export - "$repository:dev" | NODE=2 on_node ctr --namespace k8s.io images import - >/dev/null
  NODE=2 node_images tag --force "$repository:dev" "$repository:$key" >/dev/null
}
