PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: install demo test test-all lint pytest

install: $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/mmgeoshift demo

test: lint pytest

pytest: $(INSTALLED)
	$(PYTEST)

# Also the tests marked slow: full-width configs, kill and soak tests, launchers and installs.
test-all: lint
	$(PYTEST) -m ""

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The install is editable, but these files are copied into the environment.
$(INSTALLED): pyproject.toml setup.py model-index.yml tools/train.py tools/test.py $(wildcard mmgeoshift/compat/*finder.*)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip
	$(BIN)/pip install --editable ".[lite,mim,onnx,dev]"
	$(BIN)/pip install --no-deps openmim
	touch $@
