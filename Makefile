# `make demo` and `make test` set up everything they need in $(VENV).

PYTHON ?= python3
VENV ?= .venv

# Standard TensorRT where there is a GPU. Elsewhere TensorRT-RTX, which builds engines without one.
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | grep -m1 -oE '^[0-9]+')
ifneq ($(DRIVER),)
TENSORRT ?= $(shell [ $(DRIVER) -ge 580 ] && echo tensorrt || echo tensorrt-cu12)
else ifeq ($(shell uname -sm),Linux x86_64)
TENSORRT ?= rtx
endif

# The tests compare with real MXNet where it installs, and skip those comparisons elsewhere.
MXNET ?= $(shell $(PYTHON) -c 'import sys, platform; print("mxnet,gluoncv" * (sys.version_info < (3, 12) and (sys.platform, platform.machine()) == ("linux", "x86_64")))')

comma := ,
extras = $(subst $() ,$(comma),$(strip $(1)))
install = $(VENV)/bin/python -m pip install --quiet --editable ".[$(call extras,$(1))]"

.PHONY: demo test test-env lint

demo: $(VENV)/demo.ready
	$(VENV)/bin/python -m models.demo

test: test-env
	$(VENV)/bin/python -m pytest --quiet --numprocesses logical --maxprocesses 4 --dist loadfile $(TESTS)

test-env: $(VENV)/test.ready

lint: $(VENV)/lint.ready
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/demo.ready: setup.cfg | $(VENV)/bin/python
	$(call install,vision $(TENSORRT))
	touch $@

$(VENV)/test.ready: setup.cfg | $(VENV)/bin/python
	$(call install,test $(TENSORRT) $(MXNET))
	touch $@

$(VENV)/lint.ready: $(VENV)/test.ready
	$(VENV)/bin/python -m pip install --quiet ruff~=0.17.8 mypy~=2.5.0
	touch $@
