# `make help` lists the targets. Each one installs what it needs, so any of them works in a fresh clone.
PYTHON ?= python3
export PYTHON
BIN := .venv/bin
PYTEST := $(BIN)/pytest
export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.cluster/bin:$(PATH)

# Given a cluster of your own, the tests leave the development cluster alone.
TEST_CLUSTER := $(if $(RUNGWISE_TEST_KUBECONFIG),,deploy trainer-image)

.NOTPARALLEL:
.PHONY: help venv venv-test venv-bench tools demo cluster cluster-down deploy trainer-image generate lock format lint \
	test test-fast test-cluster test-slow test-gpu bench bench-search bench-gpu

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-14s %s\n", $$1, $$2}' Makefile

demo: venv ## Start a cluster, install Rungwise and tune a PyTorch model
	@hack/demo.sh

venv: .venv/.runtime ## Install the rungwise command into .venv
venv-test: .venv/.test
venv-bench: .venv/.bench

.venv/.runtime: pyproject.toml client/pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON")'
	@echo "==> Installing Python packages into .venv"
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/pip install -qq --constraint constraints.txt --editable . --editable client
	@touch $@

.venv/.test: .venv/.runtime trainer-image/requirements.txt
	@echo "==> Installing the test tools and PyTorch into .venv"
	@$(BIN)/pip install -qq --constraint constraints.txt --editable '.[dev]' --requirement trainer-image/requirements.txt
	@touch $@

.venv/.bench: .venv/.runtime
	@echo "==> Installing the benchmarks' peers into .venv"
	@$(BIN)/pip install -qq --constraint constraints.txt --editable '.[bench]'
	@touch $@

# Lightning, Transformers and Keras, for the tests of the client's callbacks.
.venv-frameworks/.installed: tests/integration/client/frameworks/requirements.txt
	@echo "==> Installing the frameworks into .venv-frameworks"
	@test -x .venv-frameworks/bin/pip || $(PYTHON) -m venv .venv-frameworks
	@.venv-frameworks/bin/pip install -qq --requirement $<
	@touch $@

# Only for checking the web page's scripts.
node_modules/.installed: package-lock.json | tools
	@npm ci --silent --ignore-scripts --no-audit --no-fund
	@touch $@

tools: venv-test
	@hack/tools.sh test

cluster: ## Start the development cluster, with 4 pretend GPUs; NODES=2 adds a node, NODES=1 removes it
	@hack/cluster.sh up $(NODES)

cluster-down: ## Remove the development cluster
	@hack/cluster.sh down

deploy: cluster ## Build and load the operator and toolbox images, and install the chart
	@hack/images.sh operator toolbox
	@hack/deploy.sh

trainer-image: cluster ## Build and load the PyTorch trainer's image
	@hack/images.sh trainer

generate: venv-test ## Rewrite the CRDs, the reference page and the dashboards
	$(BIN)/python hack/generate.py
	$(BIN)/python hack/dashboards.py

lock: ## Move constraints.txt to the newest allowed versions
	hack/lock.sh

format: venv-test node_modules/.installed ## Format the code
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .
	node_modules/.bin/biome check --write

lint: tools node_modules/.installed ## Check style, types, imports, scripts, workflows and generated files
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	node_modules/.bin/biome check --error-on-warnings
	node_modules/.bin/tsc
	$(BIN)/python hack/generate.py --check
	$(BIN)/python hack/dashboards.py --check
	shellcheck --external-sources .ci/run hack/*.sh hack/cluster/*.sh
	actionlint
	helm lint --quiet --strict charts/rungwise

test: lint test-fast test-cluster ## Everything that CI runs

test-fast: tools ## Unit, controller and integration tests, which need no cluster
	$(PYTEST) tests/unit tests/controller tests/integration --numprocesses 2

test-cluster: tools $(TEST_CLUSTER) ## Tests on a real cluster
	$(PYTEST) tests/e2e --numprocesses 3 -m 'not slow and not exclusive'
	$(PYTEST) tests/e2e -m 'not slow and exclusive'

test-slow: tools .venv-frameworks/.installed $(TEST_CLUSTER) ## The tests that are too long for `make test`
	$(PYTEST) -m slow
	REHEARSE=1 $(PYTEST) tests/gpu -rs

test-gpu: venv-test .venv-frameworks/.installed ## Tests on this machine's GPU, with no cluster or network; REHEARSE=1 uses the CPU
	$(PYTEST) tests/gpu -rs

bench-gpu: venv-test venv-bench ## Rungwise beside Ray Tune on this machine's GPU; REHEARSE=1 uses the CPU
	$(BIN)/python -m benchmarks.gpu

bench: tools venv-bench deploy trainer-image ## Every benchmark; the replay needs CURVES=DIR
	$(BIN)/python -m benchmarks.speed
	$(if $(CURVES),$(MAKE) bench-search,@echo "==> Skipping the replay benchmark: CURVES is not set")

bench-search: venv-bench ## The search benchmarks alone, on the learning curves in CURVES=DIR
	$(if $(CURVES),,$(error set CURVES to a folder of learning curves))
	@$(BIN)/python -m benchmarks.search '$(CURVES)'
	@$(BIN)/python -m benchmarks.search.functions --curves '$(CURVES)'
	@$(BIN)/python -m benchmarks.search.warm '$(CURVES)'
