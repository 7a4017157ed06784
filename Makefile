PYTHON ?= python3
RUN := .venv/bin

.PHONY: demo test lint docs zoo targets test-real test-runtimes test-install
.PHONY: bench bench-rescue bench-shapes bench-growth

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
	$(RUN)/python scripts/make_rewrites.py

# The targets below download models or large packages.
zoo: .cache/zoo/ready

targets: .venv-runtimes/ready
	.venv-runtimes/bin/python scripts/make_targets.py
	.venv-runtimes/bin/python scripts/make_schemas.py

test-real: .venv-real/ready zoo
	.venv-real/bin/pytest -q tests/real tests/test_docs.py

test-runtimes: .venv-runtimes/ready .venv-ort117/ready zoo
	.venv-runtimes/bin/pytest -q tests/runtimes

test-install: .venv/ready
	$(RUN)/pytest -q tests/install

bench: .venv-bench/ready
	.venv-bench/bin/python benchmarks/speed.py
	.venv-bench/bin/python benchmarks/repairs.py

bench-rescue: .venv-runtimes/ready .venv-ort117/ready zoo
	.venv-runtimes/bin/python benchmarks/rescue.py

bench-shapes: .venv-real/ready zoo
	.venv-real/bin/python benchmarks/shapes.py

bench-growth: .venv/ready
	$(RUN)/python benchmarks/growth.py

.cache/zoo/ready: .venv-zoo/ready $(wildcard tests/real/exports/*.py)
	.venv-zoo/bin/python tests/real/exports
	.venv-zoo/bin/python tests/real/export_twins.py
	touch $@

# What to install, and what to install without its dependencies.
define environment
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -q 'pip>=25.1'
	$(@D)/bin/python -m pip install -q $(1)
	$(if $(2),$(@D)/bin/python -m pip install -q --no-deps $(2))
	touch $@
endef

.venv/ready: pyproject.toml
	$(call environment,-e . --group test --group lint)

.venv-real/ready: pyproject.toml
	$(call environment,-e . --group real)

# Without PyTorch, which some peers would import and be slowed by.
.venv-bench/ready: pyproject.toml
	$(call environment,-e . --group bench)

# MNN's own dependencies serve only its tools, which use the network.
.venv-runtimes/ready: pyproject.toml
	$(call environment,-e . --group runtimes,MNN)

.venv-zoo/ready: pyproject.toml
	$(call environment,--group zoo,--group zoo-without-dependencies)

.venv-ort117/ready: pyproject.toml
	$(call environment,--group onnxruntime-1-17)
