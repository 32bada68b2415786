# Needs only Python 3.11 or later. The first target that runs makes .venv.
PYTHON ?= python3
WORKERS ?= 3
BIN := .venv/bin
VERSION := $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' core/__init__.py)

# Only the command line names a cluster or an image, never a stray variable of the shell.
CONTEXT =
# Images: Rollcall's, one with sh and httpd for the consumers, and one with sh and curl.
IMAGE = dev.local/rollcall:$(VERSION)
APP_IMAGE = busybox:1.37
CURL_IMAGE = curlimages/curl:8.11.1
NGINX_IMAGE = nginx:1.27-alpine
REDIS_IMAGE = redis:7-alpine
# The commit of the release that `make e2e` upgrades from. Without its image, that is skipped.
PREVIOUS = f8809cb
PREVIOUS_IMAGE =

KIND_CLUSTER ?= rollcall
KIND_NODE ?= kindest/node:v1.34.0
KNATIVE_VERSION ?= 1.22.1
KOURIER_VERSION ?= 1.22.0

# Where a release goes, such as registry.example.com/platform. Registries take lower case only.
PUBLISH_TO = $(shell echo '$(or $(REGISTRY),$(error name one: make $@ REGISTRY=<host>/<owner>))' | tr A-Z a-z)
PLATFORMS ?= linux/amd64,linux/arm64
# Runs a pinned program, which is downloaded on its first use.
RUN = $(BIN)/python -c 'import os, sys; from rollcall.local.binaries import find; os.execv(find(sys.argv[1]), sys.argv[1:])'

.PHONY: help demo test test-fast lint bench soak image-test manifests e2e kind-up kind-e2e version \
  check-tag dist publish-image publish-chart publish-release

help:
	@echo "make demo        see a bad change undo itself and a good one roll, on a throwaway cluster"
	@echo "make test        all tests; ARGS goes to pytest"
	@echo "make test-fast   the tests that need no control plane"
	@echo "make lint        ruff, mypy, the import rules and actionlint"
	@echo "make bench       the benchmarks; PEER=, RELOADER_V2= and WAVE= take peers' binaries"
	@echo "make soak        a long run under faults"
	@echo "make image-test  build the image and run the main job from it"
	@echo "make manifests   render knative/ from the chart"
	@echo "make e2e         the tests with real pods, on the cluster CONTEXT=<name>"
	@echo "make kind-up     a kind cluster with Knative; make kind-e2e builds images and tests there"
	@echo "make dist        a release's chart and install files, for REGISTRY=<host>/<owner>"

demo: .venv/demo.installed
	@$(BIN)/python -m rollcall demo $(ARGS)

test: .venv/dev.installed
	$(BIN)/python -m pytest -n $(WORKERS) --dist loadfile $(ARGS)

test-fast: .venv/dev.installed
	$(BIN)/python -m pytest -n 2 --dist worksteal --fast $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(RUN) actionlint -shellcheck= -pyflakes= .github/workflows/*.yaml

bench: .venv/dev.installed
	PEER="$(PEER)" $(BIN)/python -m bench $(ARGS)

soak: .venv/dev.installed
	$(BIN)/python -m bench.soak $(ARGS)

image-test: .venv/dev.installed
	tests/image/run.sh

manifests: .venv/dev.installed
	$(BIN)/python chart/render.py

e2e: .venv/dev.installed
	$(if $(CONTEXT),,$(error name the cluster to test on: make e2e CONTEXT=<kubeconfig context>))
	$(BIN)/python -m pytest tests/e2e -rs -n 4 --dist loadgroup \
	  --context='$(CONTEXT)' --image='$(IMAGE)' \
	  --app-image='$(APP_IMAGE)' --curl-image='$(CURL_IMAGE)' \
	  --nginx-image='$(NGINX_IMAGE)' --redis-image='$(REDIS_IMAGE)' \
	  --previous='$(PREVIOUS)' --previous-image='$(PREVIOUS_IMAGE)' $(ARGS)

kind-up:
	kind create cluster --name $(KIND_CLUSTER) --image $(KIND_NODE) --wait 3m
	tests/e2e/install-knative.sh kind-$(KIND_CLUSTER) $(KNATIVE_VERSION) $(KOURIER_VERSION)

kind-e2e: PREVIOUS_IMAGE = dev.local/rollcall:$(PREVIOUS)
kind-e2e:
	docker build --tag $(IMAGE) .
	git archive $(PREVIOUS) | docker build --tag $(PREVIOUS_IMAGE) -
	kind load docker-image --name $(KIND_CLUSTER) $(IMAGE) $(PREVIOUS_IMAGE)
	$(MAKE) e2e CONTEXT=kind-$(KIND_CLUSTER) PREVIOUS_IMAGE=$(PREVIOUS_IMAGE)

version:
	@echo $(VERSION)

check-tag:
	@test "$$TAG" = v$(VERSION) || { echo "The tag is '$$TAG', but this is v$(VERSION)" >&2; exit 1; }

dist: .venv/dev.installed
	$(BIN)/python chart/render.py --check
	$(BIN)/python chart/render.py --release dist $(PUBLISH_TO)/rollcall

publish-image:
	docker buildx build --platform $(PLATFORMS) --tag $(PUBLISH_TO)/rollcall:$(VERSION) --push .

publish-chart: dist
	$(RUN) helm push dist/rollcall-$(VERSION).tgz oci://$(PUBLISH_TO)/charts $(ARGS)

publish-release: dist
	gh release create v$(VERSION) --verify-tag --generate-notes dist/install-*.yaml

.venv/demo.installed .venv/dev.installed: .venv/%.installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Rollcall with its $* extra into .venv"
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[$*]'
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	  echo "Rollcall needs Python 3.11 or later, but $(PYTHON) gives: $$($(PYTHON) -V 2>&1)" >&2; \
	  echo "Name another, for example: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; \
	  exit 1; }
	$(PYTHON) -m venv .venv
