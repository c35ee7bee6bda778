PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
SOURCES := .github LICENSE MANIFEST.in Makefile README.md pyproject.toml setup.py \
	bench cfg docs examples nnet tests tools
CYTHON_SOURCES := $(wildcard nnet/*.pyx nnet/*.pxd nnet/_kernels/*.pyx nnet/_kernels/*.pxd)
KERNEL_SOURCES := $(CYTHON_SOURCES) $(wildcard nnet/_kernels/simd/*)

# The tests check the CUDA path against CuPy and NVRTC. With a GPU they run on it, and so need more.
CUDA ?= $(if $(shell nvidia-smi 2>/dev/null | grep 'CUDA Version: 12'),12,13)
CUDA_EXTRA := $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),cuda$(CUDA),nvrtc)
KERNEL_TESTS := tests/backends/test_*.py tests/engine tests/ops tests/layers/test_alone.py \
	tests/layers/test_reference.py tests/models/test_runner.py tests/data/test_augment.py \
	tests/data/test_masks.py \
	tests/tasks/detect/test_loader.py tests/tasks/detect/test_scores.py \
	tests/faults/test_calls.py tests/faults/test_damage.py tests/vision/test_preprocess.py
GPU_TESTS := $(BIN)/python -m pytest tests/backends/cuda

.PHONY: train test test-lowest sanitize gpu-check windows-wheel windows-check lint bench build clean

train: build
	$(BIN)/python -m nnet train cfg/net.cfg $(ARGS)

# The tests start many Pythons, which byte code speeds up. Their threads share the cores, so a
# thread that waits must not spin.
test: build $(VENV)/test.stamp $(VENV)/$(CUDA_EXTRA).stamp
	$(BIN)/python -m compileall -q nnet
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(ARGS)

# The tests again, in a copy of the project, with each dependency at its declared minimum.
LOWEST := build/lowest
test-lowest:
	rm -rf $(LOWEST) && mkdir -p $(LOWEST)
	tar -c --exclude='*.so' --exclude=__pycache__ $(SOURCES) | tar -x -C $(LOWEST)
	$(PYTHON) tools/lowest_versions.py > $(LOWEST)/constraints.txt
	PIP_CONSTRAINT=$(abspath $(LOWEST))/constraints.txt \
		PIP_BUILD_CONSTRAINT=$(abspath $(LOWEST))/constraints.txt \
		$(MAKE) -C $(LOWEST) test VENV=.venv

# Python itself has no sanitizer, so the run time is loaded first. It leaks by design.
sanitize: build $(VENV)/test.stamp
	$(PIP) 'setuptools>=77.0.1' 'Cython>=3.1'
	NNET_SANITIZE=1 CC=gcc $(BIN)/python setup.py --quiet build --build-base build/checked \
		--build-lib build/checked/lib
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=print_stacktrace=1 \
		$(BIN)/pytest --capture=sys -o pythonpath='build/checked/lib .' $(KERNEL_TESTS) $(ARGS)

gpu-check: build $(VENV)/test.stamp $(VENV)/cuda$(CUDA).stamp $(VENV)/bench.stamp
	$(BIN)/python -m nnet init net --device cuda
	$(GPU_TESTS)
	for tool in memcheck racecheck synccheck; do \
		NNET_TEST_NO_POOL=1 compute-sanitizer --tool $$tool --error-exitcode 1 \
			$(GPU_TESTS) -m emulated -k 'not broken and not without_tensor_cores' || exit; \
	done
	$(BIN)/python -m bench gpu $(ARGS)

# These run on Debian or Ubuntu, and install what they need but for micromamba.
windows-wheel:
	PYTHON=$(PYTHON) tools/windows/wheel.sh

windows-check:
	PYTHON=$(PYTHON) tools/windows/check.sh $(ARGS)

lint: build $(VENV)/lint.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $(CYTHON_SOURCES)
	$(BIN)/mypy

bench: build $(VENV)/bench.stamp
	$(BIN)/python -m compileall -q nnet
	$(BIN)/python -m bench $(ARGS)

build: $(VENV)/build.stamp

clean:
	rm -rf build nnet/*.so nnet/_kernels/*.so $(VENV)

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
	$(PIP) --no-deps openvino timm  # their dependencies bring telemetry and torchvision
	@touch $@
