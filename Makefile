# Each target sets up all that it needs, in .venv.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := install --disable-pip-version-check --no-compile

# CuPy is installed only where there is a driver, in the build that suits it.
DRIVER_CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version *: *\([0-9][0-9]*\).*/\1/p' | head -n 1)
CUDA := $(shell v=$(or $(DRIVER_CUDA),0); \
	if [ $$v -ge 13 ]; then echo cuda13; elif [ $$v -eq 12 ]; then echo cuda12; fi)
COMMA := ,
AND_CUDA := $(if $(CUDA),$(COMMA)$(CUDA))
TEST_EXTRAS := $(if $(filter cuda12,$(CUDA)),test-cuda12,test$(AND_CUDA))$(if $(CUDA),$(COMMA)bench)

# The ends of the range that pyproject.toml allows. macOS has no NVRTC.
NVRTC_oldest := cuda-bindings==12.9.4 nvidia-cuda-nvrtc-cu12==12.4.99
NVRTC_newest := 'cuda-bindings==13.*' 'nvidia-cuda-nvrtc==13.*'
OTHER_NVRTCS := $(if $(filter Linux,$(shell uname)),$(VENV)/nvrtc-oldest/installed $(VENV)/nvrtc-newest/installed)

# pip compiles nothing, so what one process imports is compiled for all that follow.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test bench

demo: $(VENV)/installed-demo,$(or $(CUDA),nvrtc)
	$(BIN)/convkern demo $(if $(PICTURE),"$(PICTURE)")

test: $(VENV)/installed-$(TEST_EXTRAS) $(OTHER_NVRTCS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest -n auto --dist worksteal

bench: $(VENV)/installed-bench$(AND_CUDA)
	$(BIN)/python -m bench

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# The end of a marker's name is the list of extras that it stands for.
$(VENV)/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip $(INSTALL) --editable ".[$*]"
	touch $@

# A process loads one NVRTC, so each has an environment of its own.
$(VENV)/nvrtc-%/installed: pyproject.toml Makefile | $(BIN)/pip
	$(BIN)/python -m venv --clear --without-pip $(@D)
	$(BIN)/python -m pip --python $(@D)/bin/python $(INSTALL) --editable . $(NVRTC_$*)
	touch $@
