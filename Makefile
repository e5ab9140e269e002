PYTHON ?= python3
BASE := .venv-base
DEV := .venv
SHARED ?= ../shared

export ORT_DISABLE_TELEMETRY := 1
export RAY_USAGE_STATS_ENABLED := 0

.PHONY: demo test test-slow lint corpus faults benchmark

demo: $(BASE)/.installed
	$(BASE)/bin/tfthaw show examples/model
	$(BASE)/bin/tfthaw convert examples/model build/demo.onnx --force
	$(BASE)/bin/tfthaw run examples/model --input features=examples/features.json

test: $(DEV)/.installed
	$(DEV)/bin/pytest -q -n auto --maxprocesses 4 --dist loadfile

test-slow: $(DEV)/.installed
	$(DEV)/bin/python -m pip install --quiet "tensorflow-text~=2.22.0"
	$(DEV)/bin/pytest -q -m slow

lint: $(DEV)/.installed
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports

# Without --no-deps, OpenVINO brings a package that reports usage.
benchmark: $(DEV)/.installed
	$(DEV)/bin/python -m pip install --quiet matplotlib tf2onnx "tensorflow-text~=2.22.0"
	$(DEV)/bin/python -m pip install --quiet --no-deps openvino
	$(DEV)/bin/python benchmarks/speed.py --chart docs/speed.svg
	$(DEV)/bin/python benchmarks/ecosystem.py text jax
	$(DEV)/bin/python -m venv build/tfdf
	build/tfdf/bin/python -m pip install --quiet tensorflow_decision_forests==1.12.0 ydf==0.11.0
	$(DEV)/bin/python benchmarks/ecosystem.py forest --tensorflow build/tfdf/bin/python

# Scores the base install, which has no TensorFlow, against files that are not part of the project.
CHECK := $(BASE)/bin/python $(SHARED)/check_corpus.py
corpus: $(BASE)/.installed
	$(BASE)/bin/python -m compileall -q src
	$(CHECK) read $(SHARED)/corpus
	$(CHECK) run $(SHARED)/corpus
	$(CHECK) read $(SHARED)/wanted/keras
	$(CHECK) run $(SHARED)/wanted/keras
	$(CHECK) export $(SHARED)/wanted/keras
	$(CHECK) run $(SHARED)/wanted/reports
	$(CHECK) export $(SHARED)/wanted/reports --min 90
	$(CHECK) run $(SHARED)/wanted/ecosystem
	$(CHECK) export $(SHARED)/wanted/ecosystem/tfdf-* $(SHARED)/wanted/ecosystem/ydf-* --min 91
	$(CHECK) export $(SHARED)/wanted/ecosystem/j*
	$(CHECK) export $(SHARED)/corpus/real --min 68
	$(CHECK) export $(SHARED)/corpus/reports
	$(CHECK) export $(SHARED)/corpus/nd4j --min 99

faults: $(DEV)/.installed
	$(DEV)/bin/python $(SHARED)/faults.py

$(BASE)/.installed: pyproject.toml
	$(PYTHON) -m venv $(BASE)
	$(BASE)/bin/python -m pip install --quiet --editable .
	touch $@

$(DEV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(DEV)
	$(DEV)/bin/python -m pip install --quiet --editable ".[test]"
	touch $@
