IS_RECENT := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$name $(IS_RECENT) 2>/dev/null && echo $$name && break; done)
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST_ARGS ?= -n auto --maxprocesses 4
VERSIONS ?= 14 15 16 17 18

.PHONY: demo test test-versions fuzz histories soak lint bench tools

demo: $(VENV)/.installed
	$(BIN)/gmonk demo $(DEMO_ARGS)

test: tools
	$(BIN)/python -m compileall -q daemon
	$(BIN)/pytest $(PYTEST_ARGS)

test-versions: tools
	set -e; for version in $(VERSIONS); do \
		echo "PostgreSQL $$version"; GMONK_PG_VERSION=$$version $(BIN)/pytest $(PYTEST_ARGS); \
	done

fuzz: $(VENV)/.installed-dev
	$(BIN)/pytest tests/fuzz --fuzz 100 $(FUZZ_ARGS)

histories: $(VENV)/.installed-dev
	$(BIN)/python -m tests.histories $(HISTORIES_ARGS)

soak: $(VENV)/.installed-dev
	$(BIN)/python -m tests.soak $(SOAK_ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports
	$(BIN)/python -m tests.node

bench: $(VENV)/.installed-dev
	$(BIN)/python -m tests.benchmarks $(BENCH_ARGS)

tools: $(VENV)/.installed-dev
	$(BIN)/python -m tests.tools

# Debian and Ubuntu ship Python without the pip that a venv starts from; it can be unpacked without privileges.
$(BIN)/pip:
	@$(or $(PYTHON),false) $(IS_RECENT) || { echo "gmonk needs Python 3.11 or later: make PYTHON=/path/to/python" >&2; exit 1; }
	$(PYTHON) -m venv --without-pip $(VENV)
	@$(BIN)/python -m ensurepip --default-pip >/dev/null 2>&1 || ( \
		cd $(VENV) && apt-get -qq download python3-pip-whl && dpkg-deb -x python3-pip-whl*.deb seed && \
		PYTHONPATH=$$(echo seed/usr/share/python-wheels/pip-*.whl) bin/python -m pip install --quiet --ignore-installed pip \
	) || { echo "This Python cannot install pip. Install its venv package, such as python3-venv." >&2; exit 1; }

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ $(VENV)/.installed
