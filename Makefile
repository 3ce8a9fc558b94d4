# Needs only Python 3.11 or later. Every target sets up the virtual environment first.
PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
BIN := $(VENV)/bin
READY := $(VENV)/.ready
PYTEST := $(BIN)/pytest -n $(JOBS) --dist loadfile
# The tests start the operator many times, and each start would compile it again.
unexport PYTHONDONTWRITEBYTECODE
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: help install demo test lint test-extra system-packages format generate lock bench

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-12s %s\n", $$1, $$2}' Makefile

install: $(READY) ## create the virtual environment, with Huddle editable in it

$(READY): pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Huddle needs Python 3.11 or later: set PYTHON")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -r requirements-dev.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

demo: $(READY) ## watch a job wait, then be placed, on a local control plane
	$(BIN)/huddle demo

test: lint ## lint, then the unit, property and quicker cluster tests
	$(PYTEST) -m "not extra"

lint: $(READY) ## ruff, mypy and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-extra: $(READY) system-packages $(BIN)/promtool $(BIN)/prometheus ## the slow tests, and those that need buildah, Slurm, Chromium, Prometheus or Tilt
	PATH="$$PATH:/usr/sbin:$(abspath $(BIN))" $(PYTEST) -m extra

# Each pair is a program and the Debian package that has it.
system-packages:
	@missing=; \
	for pair in slurmctld:slurmctld scontrol:slurm-client munged:munge chromium:chromium buildah:buildah; do \
		PATH="$$PATH:/usr/sbin" command -v $${pair%:*} >/dev/null || missing="$$missing $${pair#*:}"; \
	done; \
	if [ -n "$$missing" ]; then \
		command -v apt-get >/dev/null || { echo "Install these first:$$missing" >&2; exit 1; }; \
		$(SUDO) apt-get update -qq && \
		$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $$missing; \
	fi

# Taken out of Debian's package, as installing that would start a Prometheus server.
$(BIN)/promtool $(BIN)/prometheus: | $(READY)
	if command -v $(@F) >/dev/null; then ln -s "$$(command -v $(@F))" $@; else \
		$(SUDO) apt-get update -qq && folder=$$(mktemp -d) && (cd $$folder && apt-get download -qq prometheus) && \
		dpkg-deb -x $$folder/*.deb $$folder && cp $$folder/usr/bin/$(@F) $@ && rm -r $$folder; \
	fi

format: $(READY) ## apply ruff's fixes and formatting
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

generate: $(READY) ## write manifests/crds and docs/reference.md from the models
	$(BIN)/python -m huddle_operator.api.crds manifests/crds
	$(BIN)/python -m huddle_operator.api.reference > docs/reference.md

LOCK := uv pip compile --quiet --universal --python-version 3.11 --no-annotate --custom-compile-command "make lock"
lock: ## pin what pyproject.toml asks for; needs uv
	$(LOCK) pyproject.toml -o requirements.txt
	$(LOCK) pyproject.toml --extra dev -c requirements.txt -o requirements-dev.txt

bench: $(READY) ## run the benchmarks, or those named in BENCH
	$(BIN)/python -m benchmarks $(BENCH)

picture: $(READY) ## draw docs/map.png, the README's picture; needs Chromium
	$(BIN)/python -m tools.picture docs/map.png
