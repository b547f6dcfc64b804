#!/usr/bin/env bash
# Builds images and loads them into the development cluster, unless it has them already from the same inputs.
# Usage: images.sh operator|toolbox|trainer|addons...
# With SOURCE=DIR SUFFIX=-old it builds from another checkout, as operator-old and so on.
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=hack/cluster/packages.sh
source "$ROOT/hack/cluster/$(backend).sh"

# shellcheck source=hack/cluster/images.sh
source "$ROOT/hack/cluster/images.sh"

inputs_digest() (
  cd "$ROOT"
  find "$@" .dockerignore \( -name __pycache__ -o -name ".*_cache" \) -prune -o -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum | digest
)

# provide NAME DOCKERFILE REQUIREMENTS_FILE OTHER_INPUTS...
provide() {
  local source=${SOURCE:-$ROOT} key
  set -- "$1${SUFFIX:-}" "${@:2}"
  local repository=localhost/rungwise/$1
  key=$(ROOT=$source inputs_digest "${@:2}")
  # The tag that names the inputs is set last, so that it never vouches for an interrupted load.
  if ! has_image "$repository:$key"; then
    say "Building the $1 image"
    ROOT=$source build_image "$repository:dev" "$2" "$3"
    say "Loading the $1 image"
    remove_input_tags "$repository"
    load_image "$repository:dev"
    node_images tag --force "$repository:dev" "$repository:$key" >/dev/null
  fi
  echo "$key" >"$STATE/$1.digest"
  if second_node_runs; then copy_to_second_node "$1"; fi
}

is_running || die "the development cluster is not running: run make cluster"
for name in "$@"; do
  case $name in
  operator) locked images provide operator Dockerfile constraints.txt pyproject.toml operator client/rungwise_trial charts ;;
  toolbox) locked images provide toolbox hack/toolbox/Dockerfile hack/toolbox/requirements.txt hack/toolbox client ;;
  trainer) locked images provide trainer trainer-image/Dockerfile trainer-image/requirements.txt trainer-image client ;;
  addons) locked images provide addons hack/cluster/addons/{Dockerfile,requirements.txt} hack/cluster/addons ;;
  *) die "no image is called $name: choose from operator, toolbox, trainer and addons" ;;
  esac
done
