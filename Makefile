PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: quickstart install test test-quick test-lowest test-newest lint docs compile-h100

# Sets up, pretrains the quick config, and forecasts the S&P 500 with it.
quickstart: install
	$(BIN)/python -m experiments.train --config=quick --workdir=runs/quick
	$(BIN)/python -m experiments.sp500 --model runs/quick --plot runs/sp500.png

install: $(VENV)/.installed

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 --dist loadfile

test-quick: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 --dist loadfile -m "not slow and not long"

# Each builds a new environment without PyTorch and the adapters' libraries, whose tests skip.
# The lowest versions need PYTHON=python3.11, and the newest JAX needs 3.12 or later.
test-lowest: RESOLUTION := lowest-direct
test-newest: RESOLUTION := highest
test-lowest test-newest: test-%: $(VENV)/.installed-dev
	$(BIN)/uv venv --quiet --clear --python $(PYTHON) .venv-$*
	$(BIN)/uv pip install --quiet --python .venv-$* --resolution $(RESOLUTION) --editable '.[test]'
	.venv-$*/bin/python -m pytest -n 2 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

docs: $(VENV)/.installed-dev
	$(BIN)/mkdocs build

# Compiles every shipped config for H100s, with no GPU. FILTER is a regular expression of cases.
# It needs PYTHON=python3.12 or later, and 5 GB for CUDA's libraries.
compile-h100: .venv-cuda/.installed
	.venv-cuda/bin/python -m experiments.compile_matrix $(if $(FILTER),'$(FILTER)')

.venv-cuda/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-cuda
	.venv-cuda/bin/python -m pip install --quiet --editable '.[train,cuda]'
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[train]'
	touch $@

# PyTorch is the tests' independent reference, so it is pinned.
$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile torch==2.13.0 --editable '.[dev]'
	touch $@
