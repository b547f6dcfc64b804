name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  build:
    name: Publish the images and the chart, and build the wheels
    needs: test
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ vars.IMAGE_REGISTRY }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Check that the tag is the project's version
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -qx "version: $version" charts/rungwise/Chart.yaml || { echo "Chart.yaml is not at $version"; exit 1; }
          { echo "VERSION=$version"; echo "REPOSITORY=${GITHUB_REPOSITORY,,}"; } >>"$GITHUB_ENV"
      - name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login "${REGISTRY:?set the repository variable IMAGE_REGISTRY}" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
      # Before the wheels, because the rungwise wheel carries the chart.
      - name: Point the chart at the released image
        run: |
          yq -i '.image.registry = strenv(REGISTRY) | .image.repository = strenv(REPOSITORY) + "/operator" | .image.tag = strenv(VERSION)' \
            charts/rungwise/values.yaml
      - name: Make room for PyTorch, for two architectures
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc /usr/local/.ghcup
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - name: Images
        run: |
          for pair in operator=Dockerfile trainer=trainer-image/Dockerfile toolbox=hack/toolbox/Dockerfile; do
            image=$REGISTRY/$REPOSITORY/${pair%=*}:$VERSION
            docker buildx build --platform linux/amd64,linux/arm64 --file "${pair#*=}" --tag "$image" --push .
            docker buildx prune --all --force
          done
      - name: Chart
        run: |
          helm package charts/rungwise
          helm push "rungwise-$VERSION.tgz" "oci://$REGISTRY/$REPOSITORY/charts"
      - name: Wheels
        run: |
          pip install build
          python -m build --outdir dist .
          python -m build --outdir dist client
      - name: Release page
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --generate-notes dist/* "rungwise-$VERSION.tgz" crds/*.yaml
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  pypi:
    name: Publish the wheels, once trusted publishing is set up
    needs: build
    if: vars.PUBLISH_TO_PYPI == 'true'
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
