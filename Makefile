PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: lab lint check test bench notebooks dev

lab: $(VENV)/.has-core $(VENV)/.kernels  ## open the notebooks
	$(BIN)/jupyter lab --ServerApp.root_dir=. --LabApp.default_url=/lab/tree/notebooks/01_gibbs_states.ipynb $(LAB_OPTIONS)

QUICK_TESTS := tests/core tests/problems tests/plot tests/test_public_names.py tests/inference/test_exact.py \
	tests/annealing/test_protocols.py tests/benchmark/test_tables.py tests/learning/test_conventions.py \
	tests/montecarlo/test_kernels.py tests/samplers/test_classical.py

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check: lint  ## the inner loop: lint, types, and some quick tests of most folders
	$(BIN)/python -m pytest -q $(QUICK_TESTS)

test: lint  ## lint, check types, and run the tests and the notebooks
	$(BIN)/python -m pytest

bench: $(VENV)/.has-bench $(VENV)/.kernels  ## time qbmlab beside its peers; pick tables with ONLY="annealing ..."
	$(BIN)/python -m benchmarks $(ONLY)

notebooks: dev  ## remake the outputs saved in the notebooks
	$(BIN)/python docs/render_notebooks.py

dev: $(VENV)/.has-dev $(VENV)/.kernels

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable ".$(if $(filter core,$*),,[$*])"
	touch $@

# Numba's cache misses a change to a function that a kernel calls from another file.
$(VENV)/.kernels: $(shell grep -rlE '@(kernel|inlined|intrinsic|dispatched)|Workspace' qbmlab --include='*.py') | $(BIN)/python
	find qbmlab -name '*.nb[ci]' -delete
	touch $@
