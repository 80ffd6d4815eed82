PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
SERVE_VENV := .venv-serve
SERVE_PIP := $(BIN)/pip --python $(SERVE_VENV)/bin/python install --quiet --no-compile
SLOW := slow or hub or real_data

.PHONY: demo test test-all test-serve test-images test-benchmarks gpu-check lint install

demo: install
	$(BIN)/nlptrials run experiments/demo.yaml --out runs/demo
	@echo
	$(BIN)/nlptrials predict runs/demo data/sample/new_tickets.txt

test: install
	$(PYTEST) -m "not ($(SLOW))"

test-all: test
	$(PYTEST) -m "$(SLOW)"

# Serves ONNX exports from a new environment, which is installed as the serving image is.
test-serve: install
	$(PYTHON) -m venv --clear --without-pip $(SERVE_VENV)
	$(SERVE_PIP) --constraint constraints.txt --requirement requirements-serve.txt
	rm -rf build/lib
	$(SERVE_PIP) --no-deps .
	SERVE_VENV=$(SERVE_VENV) $(BIN)/pytest tests/serving/test_serve_command.py -k short_list

# Builds both images with Buildah, and uses them.
test-images: install
	TEST_IMAGES=1 $(BIN)/pytest tests/test_images.py

# Runs each benchmark of the manual at a small size. It needs the hub, and $NLPTRIALS_DATA.
test-benchmarks: install
	TEST_BENCHMARKS=1 $(PYTEST) tests/test_benchmarks.py

# A GPU machine may have no network. If its own Python has the packages, nothing is installed.
gpu-check:
	@if [ ! -e .venv/installed ] && $(PYTHON) -c 'import determined, pytest, torch' 2>/dev/null; \
	then python=$(PYTHON); else $(MAKE) --no-print-directory --silent install; python=$(BIN)/python; fi; \
	PYTHONPATH="$(CURDIR)/trials:$$PYTHONPATH" $$python benchmarks/gpu_check.py $(PARTS)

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
