PYTHON ?= python3
SECONDS ?= 60
BIN := .venv/bin
INSTALLED := .venv/installed
# Sinks wait for the disk at each commit. Where 4 GB of shared memory are free, the tests keep their files there.
IN_MEMORY := $(shell df -Pk /dev/shm 2>/dev/null | awk 'NR == 2 && $$4 > 4000000 { print "TMPDIR=/dev/shm" }')

.PHONY: install demo lint test fuzz crash docs bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
		|| { echo "Headrace needs Python 3.11 or later. Name one: make install PYTHON=python3.12" >&2; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[all,demo,dev]'
	touch $@

demo: install
	@$(BIN)/python examples/flights/demo.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: install
	$(BIN)/python -m compileall -q src
	$(IN_MEMORY) $(BIN)/pytest -n 2 --dist loadgroup

fuzz: install
	$(IN_MEMORY) $(BIN)/python -m tests.differential.fuzz --seconds $(SECONDS)

crash: install
	KILLS=200 HISTORIES=200 $(BIN)/pytest -n 2 tests/incremental/test_crashes.py tests/incremental/test_model.py

docs: install
	WRITE_DOCS=1 $(BIN)/pytest -q tests/docs/test_connector_table.py

bench: install
	$(BIN)/python -m benchmarks
