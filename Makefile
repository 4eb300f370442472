# Each target makes its own virtual environment in .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test test-arm bench

demo: .venv/has-all
	mkdir -p demo
	$(BIN)/gatework forecast examples/seattle-weather.csv --horizon 14 --target temp_max \
		--out demo/forecast.csv --report demo/report.html
	@cat demo/forecast.csv

docs: .venv/has-docs
	$(BIN)/mkdocs build --strict --quiet
	@echo The manual is in build/site/index.html

test: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/mkdocs build --strict --quiet
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

test-arm: $(BIN)/python
	PYTHON=$(BIN)/python tests/arm/run.sh build/arm

bench: .venv/has-bench
	$(BIN)/python -m benchmarks.kernels

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[$*]"
	touch $@
