# `make check` and `make test` need only Python 3.11 to 3.13, make and g++. They set up the rest.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PJRT_DEVICE ?= CPU

.PHONY: check update install test lint schemas

check: .venv/installed
	$(BIN)/torchgate check

update: .venv/installed
	$(BIN)/torchgate update --prune

install: .venv/installed .venv-current/installed .venv-cuda/installed .tools/installed

test: install
	$(BIN)/python -m compileall -q --invalidation-mode checked-hash checker
	PATH="$(BIN):$$PATH" $(BIN)/pytest -n 2 --dist loadgroup

lint: .venv/installed .tools/bin/actionlint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	.tools/bin/actionlint .github/workflows/*.yml examples/workflows/*.yml

schemas: .venv/installed
	$(BIN)/python -m torchgate.formats.make_schemas

.venv/installed: pyproject.toml requirements/dev.txt requirements/xla.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements/xla.txt -r requirements/dev.txt -e .
	touch $@

# Without torch_xla or torchgate: a current CPU build of torch, and a current CUDA build.
.venv-%/installed: requirements/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet -r $<
	touch $@

# System tools for the tests, and the wheels from which the Action installs without a network.
.tools/installed: .venv/installed .ci/tools requirements/checker.txt
	bash .ci/tools system
	$(BIN)/python -m pip download --quiet --dest .tools/wheels -r requirements/checker.txt
	$(BIN)/python -m pip download --quiet --dest .tools/wheels setuptools
	touch $@

.tools/bin/actionlint:
	bash .ci/tools actionlint
