PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint bench versions outputs

install: $(INSTALLED)

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

$(INSTALLED): pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

# make demo ARGS="demo-long seed=101"
demo: install
	$(BIN)/sta demo $(ARGS)

test: install
	$(BIN)/pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.typing $(BIN)/lint-imports

# After a change to the code: docs/stages.md says when.
versions: install
	$(BIN)/python -m tests.stage_versions

outputs: install
	STA_STORE_OUTPUTS=1 $(BIN)/pytest tests/flows/test_versions.py

bench: install
	$(BIN)/python -m benchmarks all
