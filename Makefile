PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
SLOW := slow or hub or real_data

.PHONY: demo test test-all lint install

demo: install
	$(BIN)/nlptrials run experiments/demo.yaml --out runs/demo
	@echo
	$(BIN)/nlptrials predict runs/demo data/sample/new_tickets.txt

test: install
	$(PYTEST) -m "not ($(SLOW))"

test-all: test
	$(PYTEST) -m "$(SLOW)"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: setup.cfg constraints.txt trials/requirements.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("nlptrials needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
