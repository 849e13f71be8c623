PYTHON ?= python3
VENV ?= .venv
# Further options for `make train`, such as ARGS="--seed 1".
ARGS ?=

.PHONY: install train test lint

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c "import sys; sys.exit(0 if sys.version_info >= (3, 11) else 'Python 3.11 or newer is needed: make PYTHON=python3.11')"
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install -c constraints.txt -e ".[dev]"
	touch $@

train: install
	$(VENV)/bin/python -m rl_zoo3.train --algo dqn --env BreakoutNoFrameskip-v4 -conf hyperparams/hybrid.yml -P --eval-freq -1 $(ARGS)

test: install
	$(VENV)/bin/python -m pytest

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
