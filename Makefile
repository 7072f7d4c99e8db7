PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test experiments lint docs bench

demo: $(VENV)/.has-jnn
	$(BIN)/jnn demo

test: $(VENV)/.has-dev
	$(BIN)/pytest -q -n auto -m "not experiments"

experiments: $(VENV)/.has-dev
	$(BIN)/pytest -q -n auto -m experiments

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.has-dev
	$(BIN)/mkdocs build --strict --quiet

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks all

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-jnn: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@ $(VENV)/.has-jnn
