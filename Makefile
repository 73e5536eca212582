PYTHON ?= python3
VENV ?= .venv
RUN = $(VENV)/bin/python
# jax 0.10 logs a false mismatch of CPU features for each program it takes from the cache.
export TF_CPP_MIN_LOG_LEVEL ?= 3

.PHONY: reproduce test lint test-gymnax results benchmark

reproduce: $(VENV)/.base
	$(RUN) scripts/articles.py

test: $(VENV)/.test
	$(RUN) -m pytest -q -n 2

lint: $(VENV)/.test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# gymnax holds JAX below 0.12, so it gets an environment of its own.
test-gymnax: .venv-gymnax/.ready
	.venv-gymnax/bin/python -m pytest -q -m gymnax tests/envs tests/test_docs.py

results: $(VENV)/.test .venv-gymnax/.ready
	for name in articles textbook tabular_defaults stable_dqn published_scores overestimation \
		rainbow_ablations gymnasium_checks kill_and_resume; do $(RUN) scripts/$$name.py || exit; done
	.venv-gymnax/bin/python scripts/minatar.py

benchmark: $(VENV)/.test .venv-gymnax/.ready .venv-baseline/.ready .venv-rejax/.ready .venv-sb3/.ready
	$(RUN) scripts/benchmark.py headline shapes tabular agents parts presets scaling grid gymnasium startup
	.venv-gymnax/bin/python scripts/benchmark.py rejax

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(RUN) -m pip install -q -e .
	touch $@

$(VENV)/.test: $(VENV)/.base
	$(RUN) -m pip install -q -e ".[test,lint,atari]"
	touch $@

gymnax_PACKAGES = -e ".[gymnax]" pytest
baseline_PACKAGES = "jax!=0.10.2" flax optax flashbax==0.1.3 gymnax==0.0.9 six numba gymnasium
rejax_PACKAGES = rejax==0.1.3 gymnax==0.0.9 "jax<0.12,!=0.10.2" six
sb3_PACKAGES = stable-baselines3

.venv-%/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install -q $($*_PACKAGES)
	touch $@
