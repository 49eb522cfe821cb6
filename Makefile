# h5py and pyFFTW have no builds for a later Python yet.
PYTHON ?= python$(shell cat .python-version)
RANKS ?= 3
BIN := .venv/bin
OLDEST := .venv-oldest
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test test-oldest regression lint install clean

# Case A on local MPI ranks, one master and two workers. This launcher opens no network port.
demo: .venv/installed
	UCX_TLS=self,sm $(BIN)/mpiexec.gforker -n $(RANKS) $(BIN)/hpcmbh run case-a -o runs/demo

test: install .venv-consumers/installed
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile

# The oldest versions that setup.cfg allows, in the tests that between them use every dependency.
test-oldest: $(OLDEST)/installed
	NUMBA_CACHE_DIR=$(CURDIR)/$(OLDEST)/cache $(OLDEST)/bin/python -m pytest --numprocesses=2 \
		--dist=loadfile $(patsubst %,tests/test_%.py,dependencies store damage old_stores files job)

# The data on which the pipeline once failed. The quicker cases are tests.
regression: install
	$(BIN)/python benchmarks/regression.py
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile \
		$(patsubst %,tests/test_%.py,search review priors posterior fringes verdict units angles)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed-dev

clean:
	rm -rf .venv .venv-consumers $(OLDEST) build dist *.egg-info

.venv/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[mpich]'
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[mpich,all,dev]'
	touch $@

.venv-consumers/installed: tests/install-consumers.sh
	PYTHON=$(PYTHON) bash $<
	touch $@

$(OLDEST)/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet uv mpich hypothesis pytest pytest-timeout pytest-xdist
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST)/bin/python --resolution lowest-direct \
		--editable '.[all]'
	touch $@
