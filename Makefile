PYTHON ?= python3
BIN := .venv/bin
# The environment with CUDA (5 GB). PYENV_VERSION lets pyenv, if it is in use, find that Python.
GPU_PYTHON ?= PYENV_VERSION=3.12 python3.12
GPU_VENV ?= .venv-gpu

.PHONY: demo test test-slow lint check-gpu-programs gpu-kit

demo: .venv/installed
	$(BIN)/mfcn demo

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

test-slow: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# PROGRAMS chooses some by parts of their names: PROGRAMS="compact dinov2-large/sharded".
check-gpu-programs: $(GPU_VENV)/installed
	@JAX_PLATFORMS=cpu TF_CPP_MIN_LOG_LEVEL=3 $(GPU_VENV)/bin/python -m benchmarks.gpu_programs $(PROGRAMS)

# PRESENT names a file with the output of `pip list --format=freeze` on the GPU machine.
gpu-kit: .venv/installed
	$(BIN)/python -m benchmarks.gpu_kit.pack $(if $(PRESENT),--present "$(PRESENT)")

$(GPU_VENV)/installed: pyproject.toml constraints.txt
	$(GPU_PYTHON) -m venv $(GPU_VENV)
	$(GPU_VENV)/bin/python -m pip install --quiet -c constraints.txt -e '.[cuda]'
	touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@
