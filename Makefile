PYTHON ?= python3
BIN := .venv/bin
PYTEST ?= pytest
WORKERS ?= --numprocesses 2 --dist loadfile
INSTALLED := .venv/installed
EXTRAS := cpu,export,live,openvino,plots,triton
LOCK := requirements.lock

# The newest and the oldest versions that pyproject.toml allows. Remove .venv-newest to renew it.
newest_PYTHON ?= 3.13
oldest_PYTHON ?= 3.10
newest_RESOLUTION := highest
oldest_RESOLUTION := lowest-direct
PYENV_ROOT ?= $(HOME)/.pyenv
# What they run, for time's sake: all of the device side, where users' own versions vary most, and
# of the rest the two files that take each kind of model and precision through torch and ONNX.
LIBRARY_TESTS ?= $(wildcard $(addprefix tests/,core runtime live site subjects)) \
	tests/parity/test_graphs.py tests/parity/test_classifiers.py

.PHONY: demo test test-full test-newest test-oldest test-gpu lint lock

demo: $(INSTALLED)
	$(BIN)/pgc-export --backbone cav-mae -o build/demo
	$(BIN)/pgc verify build/demo
	$(BIN)/pgc run build/demo models/pgc_models/demo/digits.mp4
	$(BIN)/python examples/score_demo.py build/demo

test: $(INSTALLED)
	$(BIN)/pytest $(WORKERS)

test-full: $(INSTALLED)
	$(BIN)/pytest $(WORKERS) -m ""
	$(MAKE) --keep-going test-newest test-oldest

test-newest test-oldest: test-%: .venv-%/installed
	.venv-$*/bin/pytest $(WORKERS) $(LIBRARY_TESTS)

# In an environment that has the extras export,dev,cuda or export,dev,cpu,tensorrt:
# make test-gpu PYTEST=path/to/pytest
test-gpu:
	$(PYTEST) -m gpu

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# After a change to the dependencies. What is locked stays, unless: make lock UPGRADE=--upgrade
# The two names are what builds this package.
lock: $(INSTALLED)
	printf 'hatchling\neditables\n' | $(BIN)/uv pip compile pyproject.toml - --output-file $(LOCK) \
		--extra $(EXTRAS),dev --universal --python-version 3.10 $(UPGRADE) \
		--quiet --no-annotate --custom-compile-command 'make lock'

# Only as variables do constraints reach the build too; since pip 26.2, only the second does.
$(INSTALLED): pyproject.toml $(LOCK)
	$(PYTHON) -m venv .venv
	PIP_CONSTRAINT=$(LOCK) PIP_BUILD_CONSTRAINT=$(LOCK) \
		$(BIN)/pip install --quiet --editable '.[$(EXTRAS),dev]'
	touch $@

# With pyenv's Python of that version, or else the one that uv finds.
.venv-%/installed: pyproject.toml | $(INSTALLED)
	$(BIN)/uv venv --quiet --clear $(@D) --python \
		$(firstword $(wildcard $(PYENV_ROOT)/versions/$($*_PYTHON).*/bin/python) $($*_PYTHON))
	$(BIN)/uv pip install --quiet --python $(@D) --resolution $($*_RESOLUTION) \
		--editable '.[$(EXTRAS),test]'
	touch $@
