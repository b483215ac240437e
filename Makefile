# Every target sets up .venv for itself. `make run ARGS="--port 8000"` passes options on.
PYTHON ?= python3
BIN := .venv/bin
# Without npm, the tests that need Node are skipped and the benchmarks leave out one peer.
INTEROP := $(if $(shell command -v npm),interop/node_modules/.installed)

.PHONY: run test lint bench load soak interop clean

run: .venv/.runtime
	@exec $(BIN)/trilane serve $(ARGS)

test: .venv/.dev $(INTEROP)
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev $(INTEROP)
	$(BIN)/python -m bench suite $(ARGS)

load: .venv/.dev
	$(BIN)/python -m bench load $(ARGS)

soak: .venv/.dev
	$(BIN)/python -m bench soak $(ARGS)

interop: interop/node_modules/.installed

clean:
	rm -rf .venv dist interop/node_modules

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Trilane needs Python 3.11 or later: make PYTHON=/path/to/python3" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	@touch $@ .venv/.runtime

interop/node_modules/.installed: interop/package.json interop/package-lock.json
	cd interop && npm ci --include=dev --loglevel=error
	@touch $@
