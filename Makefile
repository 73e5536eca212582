PYTHON ?= python3
VENV ?= .venv
RUN = $(VENV)/bin/python
# uv sets up an environment several times as fast as pip does.
INSTALL = $(VENV)/bin/uv pip install -q --compile-bytecode

.PHONY: reproduce test test-all lint test-lowest results benchmark

reproduce: $(VENV)/.base
	$(RUN) scripts/articles.py

test: $(VENV)/.test
	$(RUN) -m pytest -q -n 2

test-all: $(VENV)/.test
	$(RUN) -m pytest -q -n 2 -m ""

lint: $(VENV)/.test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# gymnax holds JAX at the lowest version that is allowed, so it is tested here too.
test-lowest: .venv-lowest/.ready
	.venv-lowest/bin/python -m pytest -q -m "" tests/test_smoke.py
	.venv-lowest/bin/python -m pytest -q -m gymnax tests/envs/test_adapters.py tests/test_docs.py

results: reproduce $(VENV)/.test .venv-sb3/.ready
	$(INSTALL) --python $(RUN) "gymnasium[box2d]"
	$(RUN) scripts/results.py all

benchmark: $(VENV)/.test build/release $(patsubst %,.venv-%/.ready,lowest baseline rejax sb3)
	$(RUN) scripts/benchmark.py headline shapes tabular agents parts networks environments \
		gymnasium pong release scaling commands
	.venv-lowest/bin/python scripts/benchmark.py rejax

$(VENV)/bin/uv:
	$(PYTHON) -m venv $(VENV)
	$(RUN) -m pip install -q uv

$(VENV)/.base: pyproject.toml | $(VENV)/bin/uv
	$(INSTALL) --python $(RUN) -e .
	touch $@

$(VENV)/.test: pyproject.toml | $(VENV)/bin/uv
	$(INSTALL) --python $(RUN) -e ".[test,lint]"
	touch $@

lowest_PACKAGES = --resolution lowest-direct -e ".[gymnax,gymnasium,pgx,tune,onnx,tensorboard]" "pytest>=9.2"
baseline_PACKAGES = jax flax optax flashbax==0.1.3 gymnax==0.0.9 six numba gymnasium
rejax_PACKAGES = rejax==0.1.3 gymnax==0.0.9 "jax<0.12" six
sb3_PACKAGES = stable-baselines3 "gymnasium[box2d]" ale-py opencv-python-headless

.venv-%/.ready: pyproject.toml | $(VENV)/bin/uv
	$(PYTHON) -m venv --without-pip .venv-$*
	$(INSTALL) --python .venv-$*/bin/python $($*_PACKAGES)
	touch $@

build/release:
	mkdir -p $@ && git archive 7ce63be qjax | tar -x -C $@
