PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
KERNEL_SOURCES := $(wildcard nnet/*.pyx nnet/*.pxd nnet/_simd/*)

.PHONY: train test lint bench build clean

train: build
	$(BIN)/python -m nnet train cfg/net.cfg $(ARGS)

test: build $(VENV)/test.stamp
	$(BIN)/python -m pytest $(ARGS)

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
$(VENV)/test.stamp $(VENV)/lint.stamp: $(VENV)/%.stamp: pyproject.toml | $(VENV)/build.stamp
	$(PIP) $$($(BIN)/python -c "import tomllib; \
		print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']['$*'])")
	@touch $@

$(VENV)/bench.stamp: bench/requirements.txt | $(VENV)/build.stamp
	$(PIP) --requirement bench/requirements.txt
	$(PIP) --no-deps openvino  # its dependencies bring telemetry
	@touch $@
