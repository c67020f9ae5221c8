PYTHON ?= python3
BIN := .venv/bin
# Tests start thousands of Python processes, and each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE
DIGITS := examples/digits/digits.yaml

.PHONY: install demo test test-fast lint docs bench

install: .venv/.installed

.venv/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("deploy needs Python 3.11 or newer: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[all]'
	@touch $@

.venv/.dev: .venv/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

# The cluster comes down even when training fails or is interrupted.
demo: install
	@trap '$(BIN)/deploy down $(DIGITS) --on local --force' EXIT; trap 'exit 130' INT TERM; $(BIN)/deploy up $(DIGITS) --on local --run

# Many tests wait for a deadline, so three processes keep two cores busy.
test: .venv/.dev
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

# The tests that start no process.
test-fast: .venv/.dev
	$(BIN)/pytest --fast --quiet --numprocesses 2 --dist loadgroup -o tmp_path_retention_policy=failed

# mypy reads PyTorch from the devices' wheels, since the operator's environment has none.
lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	pytorch=$$($(BIN)/python -c 'from testbed.materials import pytorch_folder; print(pytorch_folder())') && \
		PYTHONPATH="$$pytorch" $(BIN)/mypy

docs: install
	$(BIN)/python docs/references.py

# Needs root on Linux, and busybox besides what the tests need.
bench: .venv/.dev
	$(BIN)/python -m benchmarks.startup
	$(BIN)/python -m benchmarks.fleet
	$(BIN)/python -m benchmarks.training
	$(BIN)/python -m benchmarks.links
	$(BIN)/python -m benchmarks.conversion
	$(BIN)/python -m benchmarks.checks
	$(BIN)/python -m benchmarks.features
