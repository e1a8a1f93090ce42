# Each target sets up all that it needs, in .venv.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

# CuPy is installed only where there is a driver, in the build that suits it.
DRIVER_CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version *: *\([0-9][0-9]*\).*/\1/p' | head -n 1)
GPU_EXTRA := $(shell v=$(or $(DRIVER_CUDA),0); \
	if [ $$v -ge 13 ]; then echo ,cuda13; elif [ $$v -eq 12 ]; then echo ,cuda12; fi)

# pip compiles nothing, so what one process imports is compiled for all that follow.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test bench

demo: $(VENV)/installed-demo$(GPU_EXTRA)
	$(BIN)/convkern demo $(if $(PICTURE),"$(PICTURE)")

test: $(VENV)/installed-test$(GPU_EXTRA)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n auto --dist worksteal

bench: $(VENV)/installed-bench$(GPU_EXTRA)
	$(BIN)/python -m bench

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# The end of a marker's name is the list of extras that it stands for.
$(VENV)/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --disable-pip-version-check --no-compile --editable ".[$*]"
	touch $@
