# Each target sets up what it needs in .venv. Only Python 3.11+ and make are required.
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# Packages are compiled as they are imported, and must be so only once.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench fuzz stress

demo: .venv/has-dev
	@scripts/demo.sh

test: .venv/has-dev
	.venv/bin/ragward warmup
	.venv/bin/pytest -q -n auto --maxprocesses 4

lint: .venv/has-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv/has-bench
	.venv/bin/python -m benches $(ARGS)

fuzz: ARGS = --seconds 120
fuzz: .venv/has-fuzz
	.venv/bin/python -m fuzz $(ARGS)

stress: ARGS = --kills 300 --seconds 120
stress: .venv/has-dev
	.venv/bin/python -m tests.store.stress $(ARGS)

.venv/bin/pip:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml constraints.txt CMakeLists.txt $(wildcard engine/native/*) | .venv/bin/pip
	.venv/bin/pip install --quiet --disable-pip-version-check --no-compile -c constraints.txt -e '.[dev,$*]'
	@touch $@ .venv/has-dev
