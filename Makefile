PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST_ARGS ?= -n auto --maxprocesses 4
VERSIONS ?= 14 15 16 17 18

.PHONY: demo test test-versions lint bench tools

demo: $(VENV)/.installed
	$(BIN)/gmonk demo

test: tools
	$(BIN)/pytest $(PYTEST_ARGS)

test-versions: tools
	set -e; for version in $(VERSIONS); do \
		echo "PostgreSQL $$version"; GMONK_PG_VERSION=$$version $(BIN)/pytest $(PYTEST_ARGS); \
	done

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

bench: $(VENV)/.installed-dev
	$(BIN)/python -m tests.benchmarks $(BENCH_ARGS)

tools: $(VENV)/.installed-dev
	$(BIN)/python -m tests.tools

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ $(VENV)/.installed
