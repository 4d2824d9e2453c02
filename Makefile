# Each target sets up what it needs in .venv, and does so again when setup.py changes.
BIN := .venv/bin

# A sourced ROS supplies rclpy. Without one, wheels do.
ifdef ROS_DISTRO
  # ROS is built for the system's Python, so pyenv must not follow .python-version here.
  PYTHON ?= PYENV_VERSION=system python3
  FLAVOUR := $(ROS_DISTRO)
  VENV_OPTIONS := --system-site-packages
  PINS := --constraint .venv/constraints.txt
  # ROS's binaries, such as cv_bridge, need the major version of NumPy that they were built with.
  WRITE_PINS := { cat constraints.txt; \
    $(PYTHON) -s -c 'import numpy; print("numpy==%s.*" % numpy.__version__.split(".")[0])'; } >.venv/constraints.txt
  FOR_COLCON := packaging
else
  # ONNX Runtime and rclpy have no wheels for a newer Python than .python-version names.
  PYTHON ?= $(shell command -v python$(file <.python-version) || echo python3)
  FLAVOUR := wheels
  ROS_EXTRA := [ros]
endif
READY := .venv/ready-$(FLAVOUR)
HAS_GPU := $(shell nvidia-smi -L >/dev/null 2>&1 && echo yes)
INSTALL := SEG_FUSION_GPU_RUNTIME=$$($(BIN)/python -m pip show --quiet onnxruntime-gpu 2>/dev/null && echo yes) \
  $(BIN)/python -m pip install --quiet --use-pep517 $(PINS)
OTHERS := $(filter-out $(READY),$(wildcard .venv/ready-*))

.PHONY: demo test lint env train-env

demo: $(READY) $(if $(HAS_GPU),.venv/extra-torch)
	$(BIN)/seg-fusion demo $(ARGS)

# Two files at a time, on a thread each. Every test has a ROS domain of its own.
test: .venv/extra-test .venv/extra-torch
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

lint: .venv/extra-lint .venv/extra-test .venv/extra-torch
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

env: $(READY)

train-env: .venv/extra-torch

# Two rclpys must not meet. Ubuntu 22.04's own pip builds with the system's old setuptools.
$(READY): setup.py constraints.txt
	$(if $(OTHERS),$(error .venv was made for $(OTHERS:.venv/ready-%=%), not $(FLAVOUR); source the same ROS, or none for wheels, or delete .venv))
	$(if $(wildcard $@),,$(PYTHON) -m venv $(VENV_OPTIONS) .venv)
	$(WRITE_PINS)
	$(BIN)/python -m pip install --quiet 'pip>=23.1'
	$(INSTALL) -e '.$(ROS_EXTRA)' $(FOR_COLCON)
	touch $@

.venv/extra-%: $(READY)
	$(INSTALL) -e '.[$*]'
	touch $@
