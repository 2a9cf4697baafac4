# Ray and ONNX Runtime have no build for a later Python yet.
VERSION := $(shell cat .python-version)
PYTHON ?= $(if $(shell command -v python$(VERSION)),python$(VERSION),python3)
# Paths stay relative, so that a checkout may have spaces in its path.
READY := .venv/.ready
IN_VENV := PATH="$$PWD/.venv/bin:$$PATH"

.PHONY: setup repro test test-quick lint gpu-check

setup: $(READY)

$(READY): pyproject.toml constraints.txt .python-version
	$(PYTHON) -c 'import sys; sys.exit(not sys.version.startswith("$(VERSION).") and "halrp needs Python $(VERSION): make PYTHON=/path/to/it")'
	.venv/bin/python -V 2>/dev/null | grep -qF ' $(VERSION).' || $(PYTHON) -m venv --clear .venv
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

repro: $(READY)
	@test -e .git || grep -qs no_scm .dvc/config.local || $(IN_VENV) python -m dvc config --local core.no_scm true
	@$(IN_VENV) python -m pipeline.stage_files
	$(IN_VENV) python -m dvc repro

test: $(READY)
	$(IN_VENV) python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-quick: $(READY)
	$(IN_VENV) python -m pytest --numprocesses 2 -m 'not stack'

lint: $(READY)
	$(IN_VENV) python -m ruff check
	$(IN_VENV) python -m ruff format --check
	$(IN_VENV) python -m mypy
	$(IN_VENV) lint-imports --no-cache

# It needs only torch, numpy and safetensors, so it sets nothing up, and takes any Python that has them.
gpu-check:
	$(if $(wildcard $(READY)),.venv/bin/python,$(PYTHON)) -m benchmarks.gpu_check
