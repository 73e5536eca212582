PYTHON ?= python3
VENV ?= .venv
RUN = $(VENV)/bin/python
# uv sets up an environment several times as fast as pip does.
INSTALL = $(VENV)/bin/uv pip install -q --compile-bytecode
# jax 0.10 logs a false mismatch of CPU features for each program it takes from the cache.
export TF_CPP_MIN_LOG_LEVEL ?= 3

.PHONY: reproduce test test-all lint test-gymnax test-lowest results benchmark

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

# gymnax holds JAX below 0.12, so it gets an environment of its own.
test-gymnax: .venv-gymnax/.ready
	.venv-gymnax/bin/python -m pytest -q -m gymnax tests/envs/test_adapters.py \
		tests/agents/test_own_parts.py tests/test_docs.py

test-lowest: .venv-lowest/.ready
	.venv-lowest/bin/python -m pytest -q -m "" tests/test_smoke.py

results: reproduce $(VENV)/.test .venv-sb3/.ready
	$(RUN) scripts/results.py all

benchmark: $(VENV)/.test build/release $(patsubst %,.venv-%/.ready,gymnax baseline rejax sb3)
	$(RUN) scripts/benchmark.py headline shapes tabular agents parts networks environments \
		gymnasium pong release scaling commands
	.venv-gymnax/bin/python scripts/benchmark.py rejax

$(VENV)/bin/uv:
	$(PYTHON) -m venv $(VENV)
	$(RUN) -m pip install -q uv

$(VENV)/.base: pyproject.toml | $(VENV)/bin/uv
	$(INSTALL) --python $(RUN) -e .
	touch $@

$(VENV)/.test: pyproject.toml | $(VENV)/bin/uv
	$(INSTALL) --python $(RUN) -e ".[test,lint]"
	touch $@

gymnax_PACKAGES = -e ".[gymnax,gymnasium,pgx]" pytest
lowest_PACKAGES = --resolution lowest-direct -e ".[gymnasium,pgx,tune,onnx,tensorboard]" "pytest>=8"
baseline_PACKAGES = "jax!=0.10.2" flax optax flashbax==0.1.3 gymnax==0.0.9 six numba gymnasium
rejax_PACKAGES = rejax==0.1.3 gymnax==0.0.9 "jax<0.12,!=0.10.2" six
sb3_PACKAGES = stable-baselines3 "gymnasium[box2d]" ale-py opencv-python-headless

.venv-%/.ready: pyproject.toml | $(VENV)/bin/uv
	$(PYTHON) -m venv --without-pip .venv-$*
	$(INSTALL) --python .venv-$*/bin/python $($*_PACKAGES)
	touch $@

build/release:
	mkdir -p $@ && git archive 7ce63be qjax | tar -x -C $@
