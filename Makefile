# Each target sets up a virtual environment of its own under .venvs/.
PYTHON ?= python3
# What to install: the working tree, or a wheel.
KCOV ?= .
SOURCES := pyproject.toml meson.build meson.options $(shell find src -type f -not -name '*.pyc')

.PHONY: demo test docs bench bench-gpu bench-learners bench-memory bench-scale paper shift weights
.SECONDARY:

demo: .venvs/demo/installed
	.venvs/demo/bin/python examples/demo.py

# Idle BLAS threads of one worker would spin on the other's core.
test: .venvs/test/installed
	OPENBLAS_THREAD_TIMEOUT=4 .venvs/test/bin/pytest -n 2 --dist worksteal $(ARGS)

docs: .venvs/docs/installed
	.venvs/docs/bin/python tools/site_files.py
	.venvs/docs/bin/zensical build --clean --strict

bench: .venvs/bench/installed
	.venvs/bench/bin/python -m bench.speed $(ARGS)
	.venvs/bench/bin/python -m bench.batches_speed "$(SHIFT)"
	$(if $(ARGS),,.venvs/bench/bin/python -m bench.learner_speed --shift "$(SHIFT)")

bench-gpu: .venvs/gpu/installed
	.venvs/gpu/bin/python -m bench.gpu $(ARGS)

bench-learners: .venvs/bench/installed
	.venvs/bench/bin/python -m bench.learner_speed --shift "$(SHIFT)" $(ARGS)

bench-memory: .venvs/bench/installed
	.venvs/bench/bin/python -m bench.memory $(ARGS)

bench-scale: .venvs/bench/installed
	.venvs/bench/bin/python -m bench.scale $(ARGS)

paper: .venvs/test/installed
	.venvs/test/bin/python -m bench.paper $(ARGS)

# SHIFT names the folder of data sets that docs/results.md describes.
shift: .venvs/shift/installed
	.venvs/shift/bin/python -m bench.shift "$(SHIFT)" $(ARGS)

weights: .venvs/test/installed
	.venvs/test/bin/python -m bench.weights "$(SHIFT)" $(ARGS)

.venvs/%/prepared: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet 'pip>=25.1'
	$(@D)/bin/pip install --quiet --group $*
	touch $@

.venvs/%/installed: .venvs/%/prepared $(SOURCES) $(filter %.whl,$(KCOV))
	$(@D)/bin/pip uninstall --quiet --quiet --yes kcov
	$(@D)/bin/pip install --quiet $(KCOV)
	touch $@
