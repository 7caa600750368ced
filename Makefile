PYTHON ?= python3
BIN := .venv/bin
GPU_PYTHON := .venv-gpu/bin/python
GPU_TESTS := $(GPU_PYTHON) -m pytest -m gpu --require-gpu --numprocesses=auto --maxprocesses=6

.PHONY: demo test test-runner test-compilers lint bench bench-counts bench-tiles docs picture gpu-smoke gpu-test gpu-bench wheels wheels-all clean

# It finds a race, so irtool exits with 1.
demo: .venv/with-irtool
	$(BIN)/irtool check samples/dumps/missing_barrier; test $$? = 1

test: .venv/with-dev
	$(BIN)/pytest --numprocesses=auto --maxprocesses=8

# Adds PyCUDA and NVRTC, with which `make test` also runs the backend cuda on a stand-in for the driver.
test-runner: .venv/with-nvrtc
	$(BIN)/python -m pip show --quiet pycuda 2>/dev/null || { \
		scripts/pycuda-wheel.sh $(BIN)/python build/pycuda && $(BIN)/python -m pip install --quiet build/pycuda/*.whl; }

# irtool.testing and `shrink --test` against the real compilers. TileLang brings PyTorch, and a TVM of its own.
test-compilers: .venv-tvm/ready .venv-tilelang/ready
	.venv-tvm/bin/python -m pytest tests/compilers/test_tvm.py
	.venv-tilelang/bin/python -m pytest tests/compilers/test_tilelang.py

lint: .venv/with-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict irtool
	$(BIN)/lint-imports

bench: .venv/with-bench
	$(BIN)/python benchmarks/against_tvm.py
	$(BIN)/python benchmarks/goldens.py
	$(BIN)/python benchmarks/checking.py
	$(BIN)/python benchmarks/against_release.py

# It needs nvcc.
bench-counts: .venv/with-counts
	$(BIN)/python benchmarks/counted.py

# It needs nvcc.
bench-tiles: .venv-tilelang/ready
	.venv-tilelang/bin/python benchmarks/against_tilelang.py
	.venv-tilelang/bin/python benchmarks/checking_tiles.py

docs: .venv/with-irtool
	$(BIN)/python scripts/option_tables.py > docs/options.md
	$(BIN)/python scripts/pass_manuals.py > docs/pass-manuals.md
	$(BIN)/python scripts/operation_table.py > docs/operations.md

# It needs Chromium.
picture: .venv/with-dev
	$(BIN)/python scripts/picture.py docs/page.png

gpu-smoke: .venv-gpu/ready
	$(GPU_TESTS) tests/backends/test_smoke.py
	$(GPU_PYTHON) benchmarks/at_bandwidth.py --smoke --again --seconds 100

gpu-test: .venv-gpu/ready
	$(GPU_TESTS)

# For example, OPTIONS='softmax --seconds 60'.
gpu-bench: .venv-gpu/ready
	$(GPU_PYTHON) benchmarks/at_bandwidth.py $(OPTIONS)
	$(GPU_PYTHON) benchmarks/on_gpu.py $(OPTIONS)

# What those three need on a GPU machine with no network, if it has PyTorch for CUDA 13. PYTHON must have its version.
wheels: wheels-all
	rm wheels/numpy-* wheels/cuda_* wheels/nvidia_*

wheels-all:
	rm -rf wheels
	scripts/pycuda-wheel.sh $(PYTHON) wheels
	$(PYTHON) -m pip download --quiet --find-links wheels --prefer-binary --dest wheels setuptools '.[cuda,test]'

clean:
	rm -rf .venv .venv-* build dist irtool.egg-info

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-irtool: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

.venv-gpu/ready: pyproject.toml
	$(PYTHON) scripts/gpu_venv.py .venv-gpu
	touch $@

.venv-tvm/ready: COMPILER := apache-tvm>=0.27,<0.28
.venv-tilelang/ready: COMPILER := tilelang==0.1.16
.venv-tvm/ready .venv-tilelang/ready: .venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --editable '.[test]' '$(COMPILER)'
	.venv-$*/bin/python -c 'import $*'
	touch $@
