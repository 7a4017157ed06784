PYTHON ?= python3
RUN := .venv/bin

.PHONY: demo test lint docs test-real test-runtimes test-install bench bench-shapes bench-features

demo: .venv/ready
	$(RUN)/onnxfix models/demo.onnxtxt build/demo.onnx

test: .venv/ready
	$(RUN)/pytest -q -n auto

lint: .venv/ready
	$(RUN)/ruff check .
	$(RUN)/ruff format --check .
	$(RUN)/mypy

docs: .venv/ready
	$(RUN)/python scripts/make_docs.py

# The targets below download models or large packages.
test-real: .venv-real/ready
	.venv-real/bin/pytest -q tests/real tests/test_docs.py

test-runtimes: .venv-runtimes/ready .venv-ort117/ready
	.venv-runtimes/bin/pytest -q tests/runtimes

test-install: .venv/ready
	$(RUN)/pytest -q tests/install

bench: .venv-bench/ready
	.venv-bench/bin/python benchmarks/speed.py
	.venv-bench/bin/python benchmarks/repairs.py

bench-shapes: .venv-real/ready
	.venv-real/bin/python benchmarks/shapes.py

bench-features: .venv-real/ready
	.venv-real/bin/python benchmarks/features.py

define environment
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -q 'pip>=25.1'
	$(@D)/bin/python -m pip install -q $(1)
	touch $@
endef

.venv/ready: pyproject.toml
	$(call environment,-e . --group test --group lint)

.venv-real/ready: pyproject.toml
	$(call environment,-e . --group real)

# Without PyTorch, which some peers would import and be slowed by.
.venv-bench/ready: pyproject.toml
	$(call environment,-e . --group bench)

.venv-runtimes/ready: pyproject.toml
	$(call environment,-e . --group runtimes)

.venv-ort117/ready: pyproject.toml
	$(call environment,--group onnxruntime-1-17)
