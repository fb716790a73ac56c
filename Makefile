# Every target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
# Two test files run at a time. `make test PARALLEL=` runs them in turn.
PARALLEL ?= --numprocesses 2 --dist loadfile
SOURCE := toolshed pipelines rl_integration launch conf

.PHONY: demo test test-slow test-gpu lint bench system-packages

demo: .venv/vision.installed
	$(BIN)/toolshed demo

test: .venv/dev.installed system-packages
	$(BIN)/pytest $(PARALLEL) $(ARGS)

test-slow: .venv/dev.installed
	.ci/system-packages slow
	$(BIN)/pytest $(PARALLEL) --timeout 1200 -m slow $(ARGS)

test-gpu: .venv/dev.installed
	@$(BIN)/python -P toolshed/_util/host/cuda.py || \
		{ echo "make test-gpu needs a CUDA card that PyTorch can use. No test was run."; exit 1; }
	$(BIN)/pytest -m gpu -rs tests/gpu $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy --strict $(SOURCE)

# All benchmarks run even if one misses its target. One alone: make bench BENCHMARKS=pools
BENCHMARKS ?= step chaos annotate names depth_error pools rollouts dashboard web_runs agents sandbox kernels \
	geometry views.poses views.tracking views.cells eval_scaling eval_margin questions pick_and_place dirl_tiny
bench: .venv/dev.installed system-packages
	@status=0; for name in $(BENCHMARKS); do \
		echo "== $$name"; $(BIN)/python -m benchmarks.$$name || status=1; \
	done; exit $$status

system-packages:
	@.ci/system-packages

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' || \
		{ echo "Toolshed needs Python 3.11 to 3.13. Name one: make PYTHON=python3.12 $(MAKECMDGOALS)"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$*]'
	@touch $@
