PYTHON ?= python3
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
ARGS ?=
JOBS ?= 2
# ON makes a compiler warning fail the install itself, which spares `make lint` a second build.
WERROR ?= OFF

# On Linux, the default build of torch brings several GB of CUDA libraries. Take it only for an NVIDIA GPU.
TORCH_VERSION := 2.13.0
ifeq ($(shell test "$$(uname)" = Linux && ! nvidia-smi --list-gpus >/dev/null 2>&1 && echo cpu),cpu)
TORCH ?= torch==$(TORCH_VERSION)+cpu --extra-index-url https://download.pytorch.org/whl/cpu
else
TORCH ?= torch==$(TORCH_VERSION)
endif
RAY := ray==2.61.0
# It asks for an older transformers, and for libraries that only its training needs.
DSPARK_ORACLE := speculators==0.9.0

BIN := .venv/bin
INSTALL_LIVEPATH := $(BIN)/pip install --config-settings cmake.define.LIVEPATH_WERROR=$(WERROR) --editable
NATIVE_SOURCES := CMakeLists.txt $(shell find csrc -type f)

# These gates need an Arm compiler or llama.cpp, so they run with the slow tests.
SLOW_GATES := ENGINE-GGUF-FAMILIES ENGINE-NEON
GATES ?= $(filter-out $(SLOW_GATES),$(basename $(notdir $(wildcard .agents/gates/*.toml))))

.PHONY: serve audit install programs test gates test-slow lint bench clean

serve: .venv/.serving
	$(BIN)/livepath serve $(MODEL) $(ARGS)

audit: .venv/.serving
	$(BIN)/audit reachability $(ARGS)

# Ray has a `serve` script too, and the last to be installed wins. Ours is `livepath`'s with another import.
install: .venv/.installed
	@grep -qs livepath.cli.serve $(BIN)/serve || { rm -f $(BIN)/serve && \
		sed 's/livepath.cli.main import main/livepath.cli.serve import serve as main/' $(BIN)/livepath > $(BIN)/serve && \
		chmod +x $(BIN)/serve; }

# Each is COMMAND:PACKAGE. The tests open the chat page, transcribe synthesised speech, and mutate compiled code and JavaScript.
programs:
	@.ci/install-programs chromium:chromium espeak-ng:espeak-ng cmake:cmake cargo:cargo go:golang-go node:nodejs npm:npm git:git ip:iproute2 unshare:util-linux

test: programs lint
	$(BIN)/pytest --numprocesses $(JOBS) --dist loadfile $(ARGS)
	$(BIN)/audit check --skip gates

gates: programs install
	$(BIN)/audit mutate --jobs $(JOBS) $(GATES)

test-slow: programs install
	@.ci/install-programs aarch64-linux-gnu-g++:g++-aarch64-linux-gnu qemu-aarch64:qemu-user
	$(BIN)/pytest -m slow $(ARGS)
	$(BIN)/audit mutate --jobs $(JOBS) $(SLOW_GATES)

lint: install $(if $(filter ON,$(WERROR)),,build/strict/.built)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/lint-imports --no-cache tools/pyproject.toml

bench: install
	$(BIN)/pip install --quiet matplotlib
	PYTHONPATH=tools $(BIN)/python -m benchmarks.engine $(ARGS)

clean:
	rm -rf .venv build

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Livepath needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

# torch goes in first and alone, so that no other package comes from its index.
.venv/.torch-$(TORCH_VERSION): | $(BIN)/pip
	@$(BIN)/pip install --no-deps --retries 1 $(TORCH) || { \
		echo "Could not install $(firstword $(TORCH)). If PyTorch's index of CPU builds cannot be reached from here," >&2; \
		echo "add TORCH=torch==$(TORCH_VERSION) to this command. That takes the default build, of several GB." >&2; \
		exit 1; }
	@touch $@

.venv/.serving: pyproject.toml $(NATIVE_SOURCES) .venv/.torch-$(TORCH_VERSION)
	$(INSTALL_LIVEPATH) '.[audio]'
	@touch $@

# Ray goes in apart, because compiling its modules takes longer than the rest and few are ever imported.
.venv/.installed: pyproject.toml $(NATIVE_SOURCES) .venv/.torch-$(TORCH_VERSION)
	$(BIN)/pip install --no-deps --no-compile $(RAY)
	$(INSTALL_LIVEPATH) '.[test]'
	$(BIN)/pip install --no-deps $(DSPARK_ORACLE)
	@touch .venv/.serving $@

# Apart from the install, so that a new compiler's warning never keeps a user from serving.
build/strict/.built: $(NATIVE_SOURCES) | .venv/.installed
	$(BIN)/pip wheel --quiet --no-deps --no-build-isolation --wheel-dir build/wheel . \
		--config-settings build-dir=build/strict --config-settings cmake.define.LIVEPATH_WERROR=ON
	@touch $@

build/sanitized/.built: $(NATIVE_SOURCES)
	$(BIN)/pip install --quiet --upgrade --no-deps --no-build-isolation --target build/sanitized/site . \
		--config-settings build-dir=build/sanitized/cmake --config-settings cmake.build-type=None \
		--config-settings cmake.define.CMAKE_CXX_FLAGS='-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all'
	@touch $@

ARM_SOURCES := tests/engine/native/compare_with_portable.cpp $(wildcard csrc/formats/*.cpp) \
	$(addprefix csrc/isa/,amx_emulated.cpp dispatch.cpp neon.cpp neon_i8mm.cpp portable.cpp)
build/arm/compare_with_portable: $(ARM_SOURCES:%.cpp=build/arm/%.o)
	aarch64-linux-gnu-g++ -static $^ -o $@

build/arm/%.o: %.cpp $(filter %.h,$(NATIVE_SOURCES))
	@mkdir -p $(@D)
	aarch64-linux-gnu-g++ -std=c++17 -O3 -march=armv8.2-a+dotprod$(if $(findstring i8mm,$@),+i8mm) -ffp-contract=off \
		-Wall -Wextra -Wshadow -Werror -DLIVEPATH_HAS_neon_i8mm -Icsrc -c $< -o $@
