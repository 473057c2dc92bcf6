PYTHON ?= python3
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
ARGS ?=
JOBS ?= 2
TORCH := torch==2.13.0

BIN := .venv/bin
INSTALLED := .venv/.installed
NATIVE_SOURCES := CMakeLists.txt $(shell find csrc -type f)

.PHONY: install serve audit test lint clean

install: $(INSTALLED)

serve: install
	$(BIN)/serve $(MODEL) $(ARGS)

audit: install
	$(BIN)/audit reachability $(ARGS)

test: lint
	$(BIN)/pytest --numprocesses $(JOBS) --dist loadfile $(ARGS)
	$(BIN)/audit check --jobs $(JOBS)

lint: install build/strict/.built
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/lint-imports --no-cache --config tools/pyproject.toml

clean:
	rm -rf .venv build

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Livepath needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml $(NATIVE_SOURCES) | $(BIN)/pip
	$(BIN)/pip install $(TORCH) --editable '.[test]'
	touch $@

# Apart from the install, so that a new compiler's warning never keeps a user from serving.
build/strict/.built: $(NATIVE_SOURCES) | $(INSTALLED)
	$(BIN)/pip wheel --quiet --no-deps --no-build-isolation --wheel-dir build/wheel . \
		--config-settings build-dir=build/strict --config-settings cmake.define.LIVEPATH_WERROR=ON
	touch $@
