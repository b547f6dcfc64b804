#!/usr/bin/env bash
# Rewrites constraints.txt: the newest versions that pyproject.toml allows, for the operator image's Python.
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$ROOT"
pins=$(
  "${PYTHON:-python3}" -m pip install -qq --dry-run --ignore-installed --report - \
    --python-version 3.11 --only-binary :all: --target "$CACHE/unused" '.[archive]' |
    python3 -c '
import json, sys
for item in json.load(sys.stdin)["install"]:
    if not item["requested"]:
        print("{name}=={version}".format_map(item["metadata"]).lower())' | LC_ALL=C sort
)
printf '# Every package in the operator image. Written by make lock.\n%s\n' "$pins" >constraints.txt
