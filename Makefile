PYTHON_VERSION := $(shell cat .python-version)
# The newest Python for which both ompl and cpprb have wheels.
PEERS_PYTHON_VERSION := 3.12
PYTHON ?= $$(.ci/find-python $(PYTHON_VERSION))
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install
INSTALL_OPTIONS := --quiet --only-binary :all:
# Each file runs whole in one of two processes, since its tests may share servers.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile
PROTO_OUT ?= src
PROTOS ?= $(wildcard proto/wingline/v1/*.proto)

AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env)
export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: demo test test-quick lint bench proto check-proto tools pins rehearse

demo: .venv/.services
	$(BIN)/wingline demo

test: .venv/.dev
	$(PYTEST) $(PYTEST_ARGS)

test-quick: .venv/.dev
	$(PYTEST) -m "not slow and not simulator" $(PYTEST_ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev .venv-peers/.ready
	$(BIN)/python -m benchmarks.suite
	$(BIN)/python benchmarks/planning/against_ompl.py
	$(BIN)/python -m benchmarks.training replay
	$(BIN)/python -m benchmarks.video.streaming latency
	xvfb-run --auto-servernum -s "-screen 0 1920x1080x24" $(BIN)/python -m benchmarks.station

proto: .venv/.dev
	$(BIN)/python -m grpc_tools.protoc -Iproto --python_out=$(PROTO_OUT) \
		--pyi_out=$(PROTO_OUT) --grpc_python_out=$(PROTO_OUT) $(PROTOS)

check-proto:
	rm -rf build/proto && mkdir -p build/proto
	$(MAKE) --no-print-directory proto PROTO_OUT=build/proto
	diff --recursive --exclude=__* build/proto/wingline/v1 src/wingline/v1

# The programs that the tests use and PyPI lacks, and the Python versions of JetPack 6 and 7.
tools: .tools/.ready

pins: .venv/.dev
	PATH="$(CURDIR)/$(BIN):$$PATH" services/pin.sh

# In namespaces of its own, so that no mount or process can outlast it.
rehearse: .venv/.dev
	$(AS_ROOT) env PATH="$$PATH:/usr/sbin:/sbin" unshare --mount-proc --pid --kill-child \
		$(BIN)/python -B -m tests.deployment.compose_emulator $(REHEARSAL_ARGS)

.tools/.ready:
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools --override-channels \
		--channel conda-forge actionlint docker-compose grpcurl kustomize shellcheck
	for version in 3.10 3.12; do .ci/find-python $$version; done
	touch $@

$(BIN)/pip: .python-version
	python=$(PYTHON) && "$$python" -m venv --clear .venv

# One stamp for each extra that is installed.
.venv/.%: pyproject.toml $(BIN)/pip
	$(INSTALL) $(INSTALL_OPTIONS) --editable '.[$*]'
	touch $@

.venv-peers/.ready: benchmarks/peers/requirements.txt
	python=$$(.ci/find-python $(PEERS_PYTHON_VERSION)) && "$$python" -m venv --clear .venv-peers
	.venv-peers/bin/pip install $(INSTALL_OPTIONS) --requirement $<
	touch $@
