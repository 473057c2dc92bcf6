PYTHON ?= python3
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
ARGS ?=
JOBS ?= 2
# ON makes a compiler warning fail the install itself, which spares `make lint` a second build.
WERROR ?= OFF
TORCH := torch==2.13.0
RAY := ray==2.61.0
# It asks for an older transformers, and for libraries that only its training needs.
DSPARK_ORACLE := speculators==0.9.0

BIN := .venv/bin
INSTALLED := .venv/.installed
NATIVE_SOURCES := CMakeLists.txt $(shell find csrc -type f)

.PHONY: install serve audit bench test evidence test-arm test-llama-cpp test-sanitized lint clean

# Ray has a `serve` script too, and the last to be installed wins. Ours is `livepath`'s with another import.
install: $(INSTALLED)
	@grep -qs livepath.cli.serve $(BIN)/serve || { rm -f $(BIN)/serve && \
		sed 's/livepath.cli.main import main/livepath.cli.serve import serve as main/' $(BIN)/livepath > $(BIN)/serve && \
		chmod +x $(BIN)/serve; }

serve: install
	$(BIN)/serve $(MODEL) $(ARGS)

audit: install
	$(BIN)/audit reachability $(ARGS)

bench: install
	$(BIN)/pip install --quiet matplotlib
	PYTHONPATH=tools $(BIN)/python -m benchmarks.engine $(ARGS)

test: lint
	$(BIN)/pytest --numprocesses $(JOBS) --dist loadfile $(ARGS)
	$(BIN)/audit check --stale-only --jobs $(JOBS)

# Runs every gate that this machine can, so that `make test` need not until their code changes.
evidence: install
	$(BIN)/audit mutate --record --jobs $(JOBS) $(ARGS)

# The kernels' tests and the GGUF fuzzing, under AddressSanitizer and UndefinedBehaviorSanitizer.
test-sanitized: install
	$(BIN)/pip install --quiet --upgrade --no-deps --no-build-isolation --target build/sanitized/site . \
		--config-settings build-dir=build/sanitized/cmake --config-settings cmake.build-type=None \
		--config-settings cmake.define.CMAKE_CXX_FLAGS='-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all'
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 $(BIN)/python -m pytest -p tests.engine.native.sanitized --capture=sys \
		tests/engine/ops tests/engine/checkpoint/test_gguf_damage.py $(ARGS)

# Needs Debian's g++-aarch64-linux-gnu and qemu-user.
test-arm: build/arm/compare_with_portable
	qemu-aarch64 -cpu max $< neon

ARM_SOURCES := tests/engine/native/compare_with_portable.cpp $(wildcard csrc/formats/*.cpp) \
	$(addprefix csrc/isa/,dispatch.cpp neon.cpp portable.cpp)
build/arm/compare_with_portable: $(ARM_SOURCES:%.cpp=build/arm/%.o)
	aarch64-linux-gnu-g++ -static $^ -o $@

build/arm/%.o: %.cpp $(filter %.h,$(NATIVE_SOURCES))
	@mkdir -p $(@D)
	aarch64-linux-gnu-g++ -std=c++17 -O3 -march=armv8.2-a+dotprod -ffp-contract=off -Wall -Wextra -Wshadow -Werror \
		-Icsrc -c $< -o $@

LLAMA_CPP ?= $(HOME)/.cache/livepath-bench/llama.cpp-9222

# Each family's GGUF against conda-forge's llama.cpp. Needs micromamba.
test-llama-cpp: $(LLAMA_CPP)/bin/llama-logits
	PATH="$(LLAMA_CPP)/bin:$$PATH" $(BIN)/pytest tests/engine/peers/agreement.py $(ARGS)

$(LLAMA_CPP)/bin/llama-logits: tests/engine/peers/llama_logits.cpp | $(LLAMA_CPP)/include/llama.h
	$(CXX) -O1 -I$(LLAMA_CPP)/include $< -L$(LLAMA_CPP)/lib -lllama -Wl,-rpath,$(LLAMA_CPP)/lib -o $@

$(LLAMA_CPP)/include/llama.h:
	micromamba create --yes --quiet --prefix $(LLAMA_CPP) --channel conda-forge 'llama.cpp=9222=cpu*'

lint: install $(if $(filter ON,$(WERROR)),,build/strict/.built)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/lint-imports --no-cache tools/pyproject.toml

clean:
	rm -rf .venv build

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Livepath needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

# Ray goes in apart, because compiling its modules takes longer than the rest and few are ever imported.
$(INSTALLED): pyproject.toml $(NATIVE_SOURCES) | $(BIN)/pip
	$(BIN)/pip install --no-deps --no-compile $(RAY)
	$(BIN)/pip install $(TORCH) --editable '.[test]' --config-settings cmake.define.LIVEPATH_WERROR=$(WERROR)
	$(BIN)/pip install --no-deps $(DSPARK_ORACLE)
	touch $@

# Apart from the install, so that a new compiler's warning never keeps a user from serving.
build/strict/.built: $(NATIVE_SOURCES) | $(INSTALLED)
	$(BIN)/pip wheel --quiet --no-deps --no-build-isolation --wheel-dir build/wheel . \
		--config-settings build-dir=build/strict --config-settings cmake.define.LIVEPATH_WERROR=ON
	touch $@
