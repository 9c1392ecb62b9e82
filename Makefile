PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint setup wheel

demo: setup
	$(BIN)/python -m tutorials.classify_photo

test: setup
	$(BIN)/xnnc doctor --emulator
	$(BIN)/pytest -n auto

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy -p xnnc -p tutorials -p tools

wheel: .venv/installed
	$(BIN)/python -m tools.build_wheel $(ARCHES)

setup: .venv/installed
	$(BIN)/xnnc doctor --build

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
