PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

# Many containers set this, and each process would then compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install quickstart test test-slow lint bench bench-gpu

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) ".[dev,adroit,pusht,zarr,umi,lerobot,safetensors,sb3,video,vision,llm,ray,onnx,sweep]" --no-compile
	touch $@

quickstart: .venv/installed
	$(BIN)/python script/run.py $(ARGS)

test: .venv/installed-dev
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: .venv/installed-dev
	$(PYTEST) -m slow $(ARGS)

# mypy and the import check need the package as it installs: every folder under one name.
lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build
	$(BIN)/python -m pip install --quiet --no-deps --target build/site .
	cd build/site && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p policytune
	cd build/site && ../../$(BIN)/lint-imports --config ../../pyproject.toml --no-cache
	rm -rf build

bench: .venv/installed-dev
	$(BIN)/python -u benchmarks/run.py $(ARGS)

bench-gpu: .venv/installed-dev
	$(BIN)/python -u -m benchmarks.gpu $(ARGS)
