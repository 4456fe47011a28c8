PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test lint reference peers

demo: .venv/.zapq
	run=runs/demo-$$(date +%Y%m%d-%H%M%S); \
	$(BIN)/zapq train CartPole-v1 --out $$run && $(BIN)/zapq eval $$run

test: .venv/.dev
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: .venv/.dev
	$(BIN)/python docs/make_reference.py

# Stable-Baselines3 and SBX, for the benchmarks.
peers: .venv/.dev
	$(INSTALL) --editable ".[peers]"

.venv/.zapq: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) torch
	$(INSTALL) --editable .
	touch $@

.venv/.dev: .venv/.zapq
	$(INSTALL) --editable ".[dev]"
	touch $@
