PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-runner lint bench bench-counts bench-tiles picture gpu-test gpu-bench wheels clean

demo: .venv/with-irtool
	$(BIN)/irtool lower samples/softmax.tir --passes lower-cross-thread-reduction --diff
	$(BIN)/irtool check samples/softmax.tir
	$(BIN)/irtool emit samples/softmax.tir --target cuda:sm_90

test: .venv/with-dev
	$(BIN)/pytest --numprocesses=auto --maxprocesses=8

# Adds PyCUDA and NVRTC, with which `make test` also runs the backend cuda on a stand-in for the driver.
test-runner: .venv/with-nvrtc
	$(BIN)/python -m pip show --quiet pycuda 2>/dev/null || { \
		scripts/pycuda-wheel.sh $(BIN)/python build/pycuda && $(BIN)/python -m pip install --quiet build/pycuda/*.whl; }

lint: .venv/with-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict irtool
	$(BIN)/lint-imports

bench: .venv/with-bench
	$(BIN)/python benchmarks/against_tvm.py
	$(BIN)/python benchmarks/goldens.py
	$(BIN)/python benchmarks/checking.py

# It needs nvcc and nvdisasm.
bench-counts: .venv/with-irtool
	$(BIN)/python benchmarks/counted.py

# TileLang brings PyTorch, and a TVM of its own.
bench-tiles:
	$(PYTHON) -m venv .venv-tiles
	.venv-tiles/bin/python -m pip install --quiet --editable . tilelang==0.1.16
	.venv-tiles/bin/python benchmarks/against_tilelang.py

# It needs Chromium.
picture: .venv/with-dev
	$(BIN)/python scripts/picture.py docs/page.png

gpu-test: .venv-gpu/ready
	.venv-gpu/bin/python -m pytest -m gpu --require-gpu --numprocesses=auto --maxprocesses=6

gpu-bench: .venv-gpu/ready
	.venv-gpu/bin/python benchmarks/on_gpu.py
	.venv-gpu/bin/python benchmarks/at_bandwidth.py

# All that the two need, for a GPU machine with no network. PYTHON must have that machine's version.
wheels:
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

# It also sees PYTHON's own packages, so only what the machine lacks is installed: from wheels/, if that exists.
.venv-gpu/ready: export PIP_NO_INDEX = $(if $(wildcard wheels),1,0)
.venv-gpu/ready: export PIP_FIND_LINKS = $(wildcard $(CURDIR)/wheels)
.venv-gpu/ready: pyproject.toml
	$(PYTHON) -m venv --without-pip .venv-gpu
	$(PYTHON) -c 'import site; print(*site.getsitepackages(), sep="\n")' > "$$(echo .venv-gpu/lib/*/site-packages)/machine.pth"
	.venv-gpu/bin/python -m pip install --quiet 'setuptools>=70.1'
	.venv-gpu/bin/python -m pip install --quiet --no-build-isolation --editable '.[cuda,test]'
	touch $@
