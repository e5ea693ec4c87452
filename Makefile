PYTHON ?= python3
TORCH ?= torch==2.13.0
PINNED := $(addprefix --find-links ,$(PIP_FIND_LINKS)) '$(TORCH)'
BIN := .venv/bin
export PDEHERD_REAL_DATA ?= $(abspath ../shared/real)
# Together the two demos fit into six minutes on two cores.
DEMO := size=cpu train.compile=false evaluation.sweep=false data.held_out_trajectories=2
DEMO_1D := $(DEMO) train.seconds=85 data.environments=300 data.held_out_environments=48 evaluation.ensemble_trajectories=48
DEMO_2D := $(DEMO) train.seconds=120 data.environments=32 data.trajectories=4 evaluation.ensemble_trajectories=12

.PHONY: install demo test test-slow check-gpu lint installation-check

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	DS_BUILD_OPS=0 $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode $(PINNED) --editable '.[dev]'
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps the-well==1.2.0 # for tests; its pins clash
	touch $@

demo: install
	$(BIN)/pdeherd pretrain recipe=herd_1d data=heat $(DEMO_1D) output=runs/demo
	$(BIN)/pdeherd pretrain recipe=herd_2d data=gray_scott $(DEMO_2D) output=runs/demo-2d

test: install
	$(BIN)/pytest --quiet --numprocesses 2 --dist loadgroup -m 'not slow'

test-slow: install
	$(BIN)/pytest --quiet --numprocesses 2 --dist loadgroup -m slow

check-gpu: install
	$(BIN)/python -c 'import torch; assert torch.cuda.is_available(), "There is no GPU."'
	TORCHINDUCTOR_COMPILE_THREADS=1 $(BIN)/pytest --quiet --numprocesses logical --maxprocesses 12 --maxschedchunk 1 -m 'not slow' \
		tests/test_tuned_path.py tests/test_decoding.py tests/test_backbone.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

installation-check: install
	.ci/installation $(PINNED)
