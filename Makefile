PYTHON ?= python3
BIN := .venv/bin
# Each has a control plane of its own. End-to-end tests mostly wait, so 2 cores can carry 3.
JOBS ?= 3
SEEDS ?= 0:1000
# The end-to-end tests of `make test`, which has to stay under 15 minutes on 2 cores.
CORE_E2E := $(patsubst %,e2e/test_%.py,admission contract holds lifecycle preemption recovery rollouts scenarios schema)

.PHONY: demo test test-long e2e-kind lint format crds
.PHONY: bench bench-largest bench-placement bench-composable soak test-upgrade simulate teeth

demo: .venv/.sandbox  ## Bring the NVL72 example up in a sandbox and print its traces
	$(BIN)/gangop demo examples/nvl72.yaml

test: .venv/.dev  ## Unit and property tests, and the core of the end-to-end tests
	$(BIN)/python -m compileall -q gangop  # Hundreds of processes import it.
	$(BIN)/pytest --numprocesses=$(JOBS) --dist=worksteal tests $(CORE_E2E)

test-long: .venv/.dev  ## The other end-to-end tests
	$(BIN)/python -m compileall -q gangop
	$(BIN)/pytest --numprocesses=$(JOBS) --dist=worksteal e2e $(addprefix --ignore=,$(CORE_E2E))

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

bench-composable: .venv/.dev  ## The three designs for composable GPUs, in a sandbox
	$(BIN)/pytest -q -s e2e/bench_composable.py

simulate: .venv/.dev  ## A crash at every write, then seeded schedules of faults
	$(BIN)/python -m tests.simulator --crashes
	$(BIN)/python -m tests.simulator --seeds $(SEEDS) --jobs $(JOBS)

teeth: .venv/.dev  ## Break each invariant by patching a function, and see the simulator catch it
	$(BIN)/python -m tests.simulator.mutations

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: .venv/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

crds: .venv/.sandbox  ## Generate crds/ and the reference from the models
	$(BIN)/gangop crds --output crds
	$(BIN)/python -c 'from gangop.api.reference import text; print(text(), end="")' > docs/reference.md

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gangop needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv .venv

# One stamp for each extra, so that the demo does not wait for the test tools.
.venv/.sandbox .venv/.dev: .venv/.%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
