PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
KERNELS := .venv/.kernels

.PHONY: demo test test-all lint lock

demo: $(READY) $(KERNELS)
	$(BIN)/loopclosure demo --out demo-output --overwrite

test: $(READY) $(KERNELS)
	$(BIN)/pytest -n 2 -m "not slow"

test-all: $(READY) $(KERNELS)
	$(BIN)/pytest -n 2

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs uv. One lock serves every Python from 3.10 on.
lock:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.10 --no-header --no-annotate -qo requirements.lock

# Numba's cache does not notice a change to a kernel that is called from another file.
$(KERNELS): $(shell grep -rl --include='*.py' 'loopclosure.jit' loopclosure) loopclosure/jit.py | $(READY)
	find loopclosure -name '*.nb[ic]' -delete
	touch $@

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --no-deps -r requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps -e .
	touch $@
