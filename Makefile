# Every target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
SOURCE := toolshed pipelines rl_integration launch conf

.PHONY: demo test test-slow lint bench system-packages

demo: .venv/vision.installed
	$(BIN)/toolshed demo

test: .venv/dev.installed system-packages
	$(BIN)/pytest $(ARGS)

test-slow: .venv/dev.installed
	.ci/system-packages slow
	$(BIN)/pytest -m slow $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy --strict $(SOURCE)

# All benchmarks run even if one misses its target. One alone: make bench BENCHMARKS=pools
BENCHMARKS ?= annotate names depth_error pools rollouts dashboard web_runs agents sandbox geometry eval_scaling eval_margin pick_and_place dirl_tiny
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
