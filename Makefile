PYTHON ?= python3
BIN := .venv/bin
PIP ?= $(BIN)/python -m pip install --no-compile
INSTALL := $(PIP) --quiet --constraint constraints.txt --editable
# pip would compile every module on one core, for minutes. These are compiled when first imported.
SELDOM := /(tests?|testing|ray|sympy|google|anthropic|openai|mypy|_inductor|transformers/models)/
COMPILE := $(BIN)/python -m compileall -qq -j 0 -x '$(SELDOM)' .venv/lib agentcanvas_flows nodesets
unexport PYTHONDONTWRITEBYTECODE
BENCHMARKS ?= engine gym hosts episodes inputs live dashboard canvas explore_eqa navigation navmesh objectnav frontier panorama commands start waiting variants records exploration memory demo answers judge comparison search served libero

.PHONY: demo test check lint bench canvas recast python38 libero

demo: .venv/.demo
	$(BIN)/agentcanvas eval explore_eqa_demo --episodes 2

test: lint canvas libero
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

check: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile --quick -rfE

lint: .venv/.test canvas/node_modules/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	cd canvas && npm run --silent check

# Installing the package builds the canvas too. This is for after a change to its sources.
canvas: canvas/node_modules/.installed
	cd canvas && npm run --silent build

# Installing the package fetches Recast too. This is for a checkout where that failed.
recast: .venv/.test
	$(BIN)/python hatch_build.py

canvas/node_modules/.installed: canvas/package.json
	cd canvas && npm install --silent
	@touch $@

bench: .venv/.bench .venv/inspect/bin/inspect libero
	for name in $(BENCHMARKS); do OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.$$name || exit 1; done

# LIBERO and its assets, inside .venv. Where that fails, as without OpenGL, its tests are skipped.
libero: .venv/.test
	-$(BIN)/python -m tests.libero_assets

# A simulator's old interpreter, with NumPy alone, for the tests of hosts.
python38: | $(BIN)/python
	test -x .venv/py38/bin/python || \
	    micromamba create --quiet --yes --prefix $(CURDIR)/.venv/py38 --channel conda-forge python=3.8 numpy

# A peer in the benchmarks. Beside our dependencies, only a very old release of it installs.
.venv/inspect/bin/inspect: | $(BIN)/python
	$(PYTHON) -m venv .venv/inspect
	.venv/inspect/bin/python -m pip install --quiet inspect-ai

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv, which takes a few minutes. The first run then downloads its model."
	$(INSTALL) ".[vlm]"
	$(COMPILE) || true
	@touch $@

.venv/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[vlm,basis,gym,llm,postgres,ray,servers,dev]"
	$(COMPILE) || true
	@touch $@

.venv/.bench: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[vlm,basis,gym,llm,postgres,ray,servers,dev,bench]"
	$(COMPILE) || true
	@touch $@
