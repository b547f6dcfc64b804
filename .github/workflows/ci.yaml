name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    name: Lint, and every test on kind
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      RUNGWISE_CLUSTER: kind
      # The CPU build of PyTorch. The CUDA one, here and in each copy of the image, would fill the disk.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: azure/setup-kubectl@v4
        with:
          version: v1.34.0 # as in hack/cluster/kind.yaml
      - name: Make room for the images
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc /usr/local/.ghcup
      - name: Install the tools that need root
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends dataset-fashion-mnist prometheus shellcheck
      - run: .ci/run
