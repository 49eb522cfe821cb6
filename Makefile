PYTHON ?= python3
RANKS ?= 3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test lint install clean

# Case A on local MPI ranks, one master and two workers. This launcher opens no network port.
demo: .venv/installed
	UCX_TLS=self,sm $(BIN)/mpiexec.gforker -n $(RANKS) $(BIN)/hpcmbh run case-a -o runs/demo

test: install
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed-dev

clean:
	rm -rf .venv build dist *.egg-info

.venv/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[mpich]'
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[mpich,all,dev]'
	touch $@
