PYTHON ?= python3
BIN := .venv/bin
# Each has a control plane of its own. End-to-end tests mostly wait, so 2 cores can carry 3.
JOBS ?= 3
SEEDS ?= 0:1000
# The end-to-end tests of `make test`, which has to stay under 15 minutes on 2 cores.
CORE_E2E := $(patsubst %,e2e/test_%.py,admission contract lifecycle recovery rollouts scenarios schema)

.PHONY: help demo test test-long e2e-real e2e-kueue e2e-kind lint format crds
.PHONY: bench bench-largest bench-placement bench-fleet bench-composable bench-restart soak test-upgrade simulate teeth

demo: .venv/.sandbox  ## Bring the NVL72 example up in a sandbox and print its traces
	$(BIN)/gangop demo examples/nvl72.yaml

help:  ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "%-17s %s\n", $$1, $$2}' Makefile

test: .venv/.dev  ## Unit and property tests, and the core of the end-to-end tests
	$(BIN)/python -m compileall -q gangop  # Hundreds of processes import it.
	$(BIN)/pytest --numprocesses=$(JOBS) --dist=worksteal tests $(CORE_E2E)

test-long: .venv/.dev  ## The other end-to-end tests
	$(BIN)/python -m compileall -q gangop
	$(BIN)/pytest --numprocesses=$(JOBS) --dist=worksteal e2e $(addprefix --ignore=,$(CORE_E2E))

e2e-real: .venv/.dev  ## Real containers on real kubelets, in private namespaces. It needs root.
	$(BIN)/python -m e2e.real $(ARGS)

e2e-kueue: .venv/.dev  ## gangop beside the real Kueue. It needs Go, and builds Kueue the first time.
	$(BIN)/python -m e2e.kueue.program
	$(BIN)/pytest e2e/kueue

e2e-kind: .venv/.dev  ## The end-to-end tests on kind, with the image. It needs Docker.
	$(BIN)/python -m e2e.kind

soak: .venv/.dev  ## Create, scale and delete for three minutes, and watch the operator's memory
	$(BIN)/pytest -q e2e/soak.py

test-upgrade: .venv/.dev  ## An upgrade under running workloads: make test-upgrade FROM=<commit>
	GANGOP_E2E_FROM='$(FROM)' $(BIN)/pytest -q e2e/upgrade.py

bench: .venv/.dev  ## gangop beside the Job controller, on a real control plane
	$(BIN)/python -m e2e.bench

bench-largest: .venv/.dev  ## The cache and the planner at 150,000 pods, with no API server
	$(BIN)/python -m tests.benchmark_largest

bench-placement: .venv/.dev  ## The cost of placement
	$(BIN)/python -m tests.benchmark

bench-fleet: .venv/.dev  ## Traces of jobs and node faults, replayed: make bench-fleet ARGS=--help
	$(BIN)/python -m tests.fleet $(ARGS)

bench-composable: .venv/.dev  ## The three designs for composable GPUs, in a sandbox
	$(BIN)/pytest -q -s e2e/bench_composable.py

bench-restart: .venv/.dev  ## From a crash to all ranks running again, on real nodes. It needs root.
	$(BIN)/python -m e2e.real --bench $(ARGS)

simulate: .venv/.dev  ## A crash at every write, then seeded schedules of faults
	$(BIN)/python -m tests.simulator --crashes
	$(BIN)/python -m tests.simulator --seeds $(SEEDS) --jobs $(JOBS)

teeth: .venv/.dev  ## Break each invariant by patching a function, and see the simulator catch it
	$(BIN)/python -m tests.simulator.mutations

lint: .venv/.dev  ## ruff, strict mypy, and the order of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: .venv/.dev  ## Format the code, and fix what ruff can
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

crds: .venv/.sandbox  ## Generate crds/ and the reference from the models
	$(BIN)/gangop crds --output crds
	$(BIN)/python -c 'from gangop.api.reference import text; print(text(), end="")' > docs/reference/api.md

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gangop needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv .venv

# One stamp for each extra, so that the demo does not wait for the test tools.
.venv/.sandbox .venv/.dev: .venv/.%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
