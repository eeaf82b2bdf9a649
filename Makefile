PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-slow test-upstream lint survey docs bench

demo: $(VENV)/.base
	$(BIN)/onnx-bev demo

test: $(VENV)/.dev
	$(PYTEST) --ignore tests/upstream -m "not slow"

test-slow: $(VENV)/.dev
	$(PYTEST) --ignore tests/upstream -m slow

test-upstream: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 2 --dist worksteal tests/upstream

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

survey: $(VENV)/.dev
	$(BIN)/python -m tests.upstream.survey $(CHECKOUT)

docs: $(VENV)/.dev
	$(BIN)/python -m docs.build
	$(BIN)/python -m tests.released.surface
	$(BIN)/python -m models.small_models
	$(BIN)/onnx-bev demo -o docs/demo.png

bench: $(VENV)/.dev $(VENV)/.bench
	$(BIN)/python -m tests.benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	$(BIN)/pip install -q --no-deps mmdet3d==1.4.0 mmdet==3.3.0 mmcv-lite==2.1.0 mmengine==0.10.7
	touch $@

$(VENV)/.bench: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[bench]'
	touch $@
