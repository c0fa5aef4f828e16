PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
# Two test processes; those that share a real Airflow stay together.
PYTEST := $(BIN)/pytest -n 2 --dist loadgroup
# The conformance tests that rest on Airflow's own classes, and so on its version
ASKING_AIRFLOW := airflow_features announcing_changes batches create_and_drop errors ledger shared_tables stages views

RELEASES := $(shell awk '/^[0-9a-f]/ {print $$1}' tests/upgrade/releases.txt)

.PHONY: demo ui test test-thorough test-oldest releases dbt lint bench clean

demo: .venv-demo/.installed  ## Run the airports DAG through Airflow on DuckDB
	@.venv-demo/bin/python dags_examples/demo/run.py

ui: .venv-demo/.installed  ## The demo, then Airflow's UI on 127.0.0.1:8080
	@.venv-demo/bin/python dags_examples/demo/run.py --ui

test: $(VENV)/.installed releases  ## Every suite, with a seeded part of the slow tests
	$(PYTEST) $(ARGS)

test-thorough: $(VENV)/.installed releases dbt  ## Every test on every warehouse, and a long run of the state machine
	ETL_CRAFT_EXAMPLES=$${ETL_CRAFT_EXAMPLES:-100} $(PYTEST) --thorough --timeout 0 $(ARGS)

test-oldest: .venv-oldest/.installed  ## The quick tests on the oldest supported Airflow
	.venv-oldest/bin/pytest -n 2 tests/unit $(ASKING_AIRFLOW:%=tests/conformance/test_%.py) \
		--warehouses postgres --settings default -m "not sampled" $(ARGS)

releases: $(RELEASES:%=.releases/%/.installed)  ## The earlier releases that tests/upgrade starts from

dbt: .bench/dbt/.installed  ## For the test of the dbt recipe

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.installed .bench/dbt/.installed .bench/sqlmesh/.installed  ## See docs/performance.md
	$(BIN)/python -m benchmarks $(ARGS)

clean:
	rm -rf $(VENV) .venv-demo .venv-oldest .bench .releases .demo build dist

# $(call environment,requirements) makes the folder of the target a virtual environment.
INSTALL ?= $(@D)/bin/python -m pip install --quiet --disable-pip-version-check
define environment
	@echo "Installing into $(@D), which takes a minute or two the first time..."
	@$(PYTHON) -m venv $(@D)
	@$(INSTALL) $(1)
endef

$(VENV)/.installed: setup.cfg
	$(call environment,--editable '.[dev]')
	@$(INSTALL) --editable '.[mysql]' >/dev/null 2>&1 || echo "mysqlclient did not build; it needs libmariadb-dev."
	@touch $@

.venv-demo/.installed: setup.cfg
	$(call environment,--editable '.[duckdb]')
	@touch $@

.venv-oldest/.installed: setup.cfg
	$(call environment,--editable '.[dev]' 'apache-airflow==3.2.0')
	@touch $@

# Without git's history the other tests can still run.
.releases/%/.installed: | $(VENV)/.installed
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --upgrade --target $(@D) \
		'git+file://$(CURDIR)@$*' && touch $@ || echo "Release $* did not install; it needs a full git clone."

.bench/%/.installed: benchmarks/requirements-%.txt
	$(call environment,--requirement $<)
	@touch $@
