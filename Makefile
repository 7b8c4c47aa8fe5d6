# Every target sets up what it needs, in .venv. Choose the interpreter with PYTHON=..., and pass options with ARGS=...

NEW_ENOUGH = -c "import sys; sys.exit(sys.version_info < (3, 11))"
CANDIDATES = python3 python python3.14 python3.13 python3.12 python3.11
ifndef PYTHON
FOUND := $(shell for name in $(CANDIDATES); do $$name $(NEW_ENOUGH) 2>/dev/null && echo $$name && break; done)
endif
INTERPRETER = $(or $(PYTHON),$(FOUND),python3)

BIN = .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST = $(BIN)/python -m pytest --quiet --numprocesses auto --maxprocesses 8
HAS_NVIDIA := $(shell command -v nvidia-smi)

# Where Lamina leans on its dependencies: each kind of kernel, LAPACK, the FFT, arrays, files and the commands.
CROSS_SECTION = "tests/devices/test_targets.py::test_the_tour_meets_every_kernel_of_the_device" \
    "tests/devices/test_targets.py::test_quantized_products_use_a_dot_product_where_there_is_one" \
    tests/kernel/test_jit.py tests/kernel/test_loader.py tests/kernel/test_memory.py tests/io tests/ops/linalg/test_values.py \
    $(patsubst %,tests/ops/%.py,tensor/test_dlpack tensor/test_numpy_interop test_fft test_special test_einsum) tests/cli/test_commands.py

.PHONY: help demo example test test-gpu test-cuda test-peers test-hardening test-oldest test-pythons test-arm test-install lint docs bench clean python
.NOTPARALLEL:

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-15s %s\n", $$1, $$2 }' Makefile

demo: .venv/has-lamina ## train a small GPT, and print what it writes
	@$(BIN)/lamina demo $(ARGS)

example: .venv/has-lamina ## train a convolutional network on Fashion-MNIST
	@$(BIN)/python examples/fashion_mnist.py $(ARGS)

test: .venv/has-test ## run the tests that need no PyTorch
	$(PYTEST) --ignore tests/peers --ignore tests/gpu --ignore tests/hardening $(ARGS)

test-gpu: .venv/has-test $(if $(HAS_NVIDIA),.venv/has-cuda) ## test each GPU device that is present; time a real one, beside PyTorch if it is installed
	$(PYTEST) tests/gpu --needs-gpu $(ARGS)
	$(BIN)/python benchmarks/gpu.py

test-cuda: .venv/has-test .venv/has-ptxas ## on Linux with no GPU: assemble cuda's kernels, and simulate its driver
	PYTHONPATH=tests $(PYTEST) -p simulated_cuda.plugin tests/gpu tests/simulated_cuda -k "not webgpu" $(ARGS)

test-peers: .venv/has-test .venv/has-torch .venv/has-packages .venv/has-llama-cpp ## install PyTorch and llama.cpp, and compare Lamina with them
	PYTHONPATH=.venv/llama-cpp $(PYTEST) tests/peers $(ARGS)

test-hardening: .venv/has-test ## on Linux: soak, fuzz, fork, interrupt, and run kernels against guard pages
	$(PYTEST) --dist worksteal tests/hardening $(ARGS)

test-oldest: .venv/has-oldest ## run a cross-section of the tests on the oldest dependencies that Lamina allows
	$(subst .venv/,.venv/oldest/,$(PYTEST)) -W ignore::DeprecationWarning:typer -W ignore::DeprecationWarning:click.utils $(CROSS_SECTION) $(ARGS)

test-pythons: ## run the tests of replays and shortcuts on Python 3.12 to 3.14, which micromamba fetches
	tools/test_pythons.sh $(ARGS)

test-arm: python ## on Linux: run the Arm kernels under qemu-user, with a Python that micromamba fetches
	PYTHON=$(BIN)/python tools/test_arm.sh $(ARGS)

test-install: python ## run the demo from a wheel and from a git URL, with no C compiler
	$(BIN)/python tools/check_install.py

lint: .venv/has-dev ## check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-docs ## build the manual into site/
	$(BIN)/python tools/build_manual.py

bench: .venv/has-lamina ## time Lamina, beside PyTorch if test-peers has installed it
	$(BIN)/python benchmarks/peak.py --json build/peaks.json
	$(BIN)/python benchmarks/run.py --peaks build/peaks.json $(ARGS)

clean: ## delete .venv and the tools' caches
	rm -rf .venv .*_cache build dist site

# Make .venv unless it is there, and refuse one that another Python than the chosen one made.
python:
	@test -x $(BIN)/pip || $(INTERPRETER) $(NEW_ENOUGH) 2>/dev/null || { \
	    echo "Lamina needs Python 3.11 or later, and $(INTERPRETER) gives: $$($(INTERPRETER) --version 2>&1)"; \
	    echo "Name another, as in: make $(MAKECMDGOALS) PYTHON=/path/to/python3.12"; exit 1; } >&2
	@test -x $(BIN)/pip || $(INTERPRETER) -m venv .venv
	@test -z "$(PYTHON)" || test "$$($(INTERPRETER) --version 2>&1)" = "$$($(BIN)/python --version)" || { \
	    echo ".venv has $$($(BIN)/python --version), which $(PYTHON) is not. Run 'make clean' first."; exit 1; } >&2

.venv/has-lamina: pyproject.toml | python
	@echo "Installing Lamina in .venv"
	@$(INSTALL) --editable . && touch $@

.venv/has-test .venv/has-dev .venv/has-docs: .venv/has-%: pyproject.toml | python
	@echo "Installing Lamina and its $* tools in .venv"
	@$(INSTALL) --editable ".[$*]" && touch $@ .venv/has-lamina .venv/has-test

.venv/has-cuda: pyproject.toml | python
	@echo "Installing NVIDIA's bindings and cuBLAS in .venv"
	@$(INSTALL) --editable ".[cuda]" && touch $@

# Whether a kernel spills depends on the assembler's version.
.venv/has-ptxas: Makefile | python
	$(INSTALL) "cuda-bindings>=13,<14"
	$(INSTALL) --no-deps "nvidia-cuda-nvcc~=13.5.37" && touch $@

.venv/has-oldest: pyproject.toml | python
	@echo "Installing Lamina with its oldest dependencies in .venv/oldest"
	@$(BIN)/python -m venv .venv/oldest
	@$(subst .venv/,.venv/oldest/,$(INSTALL)) --no-compile --editable ".[models]" pytest pytest-xdist mpmath \
	    $$($(BIN)/python tools/oldest_requirements.py) && touch $@

.venv/has-torch: Makefile | python
	$(BIN)/python -m pip install torch==2.13.0
	$(INSTALL) "transformers~=5.27.1" "gguf~=0.19.0" "peft~=0.22.0" sentencepiece protobuf
	@touch $@

# It compiles for minutes, and a third less without optimization. That build is no peer for a benchmark, so it lies apart.
.venv/has-llama-cpp: | python
	CMAKE_ARGS="-DLLAVA_BUILD=OFF -DCMAKE_CXX_FLAGS_RELEASE=-O0" $(INSTALL) --no-cache-dir --no-deps \
	    --upgrade --target .venv/llama-cpp "llama-cpp-python==0.3.38" diskcache && touch $@

.venv/has-packages: tests/peers/packages.txt | python
	$(INSTALL) --no-deps --upgrade --target .venv/packages --requirement $< && touch $@
