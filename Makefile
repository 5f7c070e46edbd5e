# Each target sets up what it needs in .venv, so a fresh machine needs only Python 3.11 or newer, and make.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -n auto
DEMO_MODEL := build/digits.safetensors
PACKAGE_LINKS := build/typecheck/backpass
SUBPACKAGES := compiler grammar runtime

.PHONY: help install opencl demo test test-all test-install lint links typecheck imports bench gallery
.NOTPARALLEL:

help:
	@echo 'make demo          train a digit classifier on OpenCL and evaluate it'
	@echo 'make install       install Backpass and its optional features in $(VENV)'
	@echo 'make test          run the tests, except the slow ones (ARGS="-k adam" goes to pytest)'
	@echo 'make test-all      run every test'
	@echo 'make test-install  install the last commit from a wheel and from git, and train with each'
	@echo 'make lint          check style, formatting, types and the rules of imports'
	@echo 'make gallery       train the examples and write docs/gallery.md (ARGS=vae runs one; ARGS=--help lists the options)'
	@echo 'make bench         time training beside JAX, PyTorch and scikit-learn, on a GPU if there is one (ARGS=--help lists the options)'

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra of pyproject.toml, so that the demo does not wait for PyTorch.
$(VENV)/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --editable '.[all,$*]'
	@touch $@

install: $(VENV)/installed-all

# No stamp: a driver can break or vanish outside this folder, and the check is quick.
opencl: install
	$(BIN)/backpass devices --require-opencl || $(BIN)/backpass devices --install

demo: opencl
	@mkdir -p $(dir $(DEMO_MODEL))
	$(BIN)/backpass train examples/digits.nn --device opencl --data examples/data/digits-train.npz -o $(DEMO_MODEL) --force
	$(BIN)/backpass eval $(DEMO_MODEL) --device opencl --data examples/data/digits-test.npz

test: $(VENV)/installed-test opencl
	$(PYTEST) -m "not slow" $(ARGS)

test-all: $(VENV)/installed-test opencl
	$(PYTEST) $(ARGS)

test-install:
	PYTHON='$(PYTHON)' .ci/check-install

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@$(MAKE) --no-print-directory typecheck imports

# Neither mypy nor import-linter can follow setuptools' package-dir, so they read links laid out as if installed.
links:
	@rm -rf $(PACKAGE_LINKS) && mkdir -p $(PACKAGE_LINKS)
	@ln -s "$(CURDIR)"/driver/* $(foreach folder,$(SUBPACKAGES),"$(CURDIR)/$(folder)") $(PACKAGE_LINKS)

imports: $(VENV)/installed-lint links
	PYTHONPATH=$(dir $(PACKAGE_LINKS)):.ci $(BIN)/lint-imports --no-cache

# sed turns the paths in mypy's report back into those of the source.
typecheck: $(VENV)/installed-lint links
	@echo 'mypy --strict backpass'
	@$(BIN)/mypy --strict $(PACKAGE_LINKS) > $(PACKAGE_LINKS).log; status=$$?; \
	sed $(foreach folder,$(SUBPACKAGES),-e 's|$(PACKAGE_LINKS)/$(folder)/|$(folder)/|') \
		-e 's|$(PACKAGE_LINKS)/|driver/|' $(PACKAGE_LINKS).log; \
	exit $$status

# With an NVIDIA driver, JAX needs its plugin, and CuPy runs the kernels in case the driver lacks OpenCL.
CUDA := $(if $(filter bench,$(MAKECMDGOALS)),$(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: *\([0-9][0-9]*\).*/\1/p'))

$(VENV)/bench-cuda%: $(VENV)/installed-bench
	$(BIN)/python -m pip install 'jax[cuda$*]' cupy-cuda$*x
	@touch $@

bench: $(VENV)/installed-bench $(CUDA:%=$(VENV)/bench-cuda%) opencl
	$(BIN)/python -m benchmarks $(ARGS)

gallery: $(VENV)/installed-gallery opencl
	$(BIN)/python -m gallery $(ARGS)
