PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
KERNEL_SOURCES := $(wildcard nnet/*.pyx nnet/*.pxd nnet/_simd/*)

# The tests check the CUDA path against CuPy and NVRTC. With a GPU they run on it, and so need more.
CUDA ?= $(if $(shell nvidia-smi 2>/dev/null | grep 'CUDA Version: 12'),12,13)
CUDA_EXTRA := $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),cuda$(CUDA),nvrtc)
GPU_TESTS := $(BIN)/python -m pytest tests/cuda

.PHONY: train test gpu-check lint bench build clean

train: build
	$(BIN)/python -m nnet train cfg/net.cfg $(ARGS)

test: build $(VENV)/test.stamp $(VENV)/$(CUDA_EXTRA).stamp
	$(BIN)/python -m pytest $(ARGS)

gpu-check: build $(VENV)/test.stamp $(VENV)/cuda$(CUDA).stamp $(VENV)/bench.stamp
	$(BIN)/python -m nnet init net --device cuda
	$(GPU_TESTS)
	for tool in memcheck racecheck synccheck; do \
		NNET_TEST_NO_POOL=1 compute-sanitizer --tool $$tool --error-exitcode 1 \
			$(GPU_TESTS) -m emulated -k 'not broken and not without_tensor_cores' || exit; \
	done
	$(BIN)/python -m bench gpu $(ARGS)

lint: build $(VENV)/lint.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint nnet/*.pyx nnet/*.pxd
	$(BIN)/mypy

bench: build $(VENV)/bench.stamp
	$(BIN)/python -m bench $(ARGS)

build: $(VENV)/build.stamp

clean:
	rm -rf build nnet/*.so $(VENV)

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/build.stamp: setup.py pyproject.toml $(KERNEL_SOURCES) | $(VENV)/pyvenv.cfg
	@echo "Installing packages and compiling the kernels; this takes a minute or two."
	$(PIP) --editable .
	@touch $@

# The extras' packages alone, since asking pip for .[test] would compile the kernels again.
EXTRAS := test lint nvrtc cuda12 cuda13
$(EXTRAS:%=$(VENV)/%.stamp): $(VENV)/%.stamp: pyproject.toml | $(VENV)/build.stamp
	$(BIN)/python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
		print(*project['optional-dependencies']['$*'], sep='\n')" > $(VENV)/$*.txt
	$(PIP) --requirement $(VENV)/$*.txt
	@touch $@

$(VENV)/bench.stamp: bench/requirements.txt | $(VENV)/build.stamp
	$(PIP) --requirement bench/requirements.txt
	$(PIP) --no-deps openvino  # its dependencies bring telemetry
	@touch $@
