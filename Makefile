PYTHON ?= python3
# A pair that belongs together, as timm imports both. For the newest: make TORCH=torch
TORCH ?= torch==2.14.1 torchvision==0.29.1
BIN := .venv/bin
PYTEST ?= pytest
WORKERS ?= --numprocesses 2 --dist loadfile
INSTALLED := .venv/installed

.PHONY: demo test test-full test-gpu lint

demo: $(INSTALLED)
	$(BIN)/pgc-export --backbone cav-mae -o build/demo
	$(BIN)/pgc verify build/demo
	$(BIN)/pgc run build/demo models/pgc_models/demo/digits.mp4
	$(BIN)/python examples/score_demo.py build/demo

test: $(INSTALLED)
	$(BIN)/pytest $(WORKERS)

test-full: $(INSTALLED)
	$(BIN)/pytest $(WORKERS) -m ""

# In an environment that has the extras export,dev,cuda or export,dev,cpu,tensorrt:
# make test-gpu PYTEST=path/to/pytest
test-gpu:
	$(PYTEST) -m gpu

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH) --editable '.[cpu,export,live,openvino,plots,triton,dev]'
	touch $@
