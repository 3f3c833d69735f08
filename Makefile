# Needs Go, make and a C compiler. Everything else is fetched into .tools/ when a target wants it, some of it with micromamba.

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
LDFLAGS := -X github.com/fracgpu/fracgpu/internal/version.Version=$(VERSION)
GOBUILD := go build -trimpath -ldflags '$(LDFLAGS)'
TOOLS   := $(CURDIR)/.tools

# go-nvml binds functions that nvml.h has deprecated, and would warn of each.
export CGO_CFLAGS := -O2 -g -Wno-deprecated-declarations

BUF      := $(TOOLS)/buf-v1.66.0/bin/buf
GOLANGCI := $(TOOLS)/golangci-lint-v2.12.2/bin/golangci-lint
APIDIFF  := $(TOOLS)/apidiff-v0.0.0-20261211212107-2c960c75c82f/apidiff
NFPM     := $(TOOLS)/nfpm-v2.48.0/nfpm
GEN_GO   := $(TOOLS)/protoc-gen-go-v1.36.12/protoc-gen-go
GEN_GRPC := $(TOOLS)/protoc-gen-go-grpc-v1.6.2/protoc-gen-go-grpc

PYTHON := $(TOOLS)/python/bin/python

PREFIX ?= /usr/local

.PHONY: build demo demo-lab install package hardware-check soak test-vm test-kube test-vm-kube test-slurm test-frameworks test-gpu bench test test-race lint generate check-generated fuzz clean

build:
	CGO_ENABLED=1 $(GOBUILD) -o bin/ ./cmd/fracgpud ./cmd/fracgpu-check
	CGO_ENABLED=0 $(GOBUILD) -o bin/ ./cmd/fracgpuctl ./cmd/fracgpu-sim ./cmd/fracgpu-kube
	limiter/build.sh bin

demo: build
	@PATH="$(CURDIR)/bin:$$PATH" scripts/demo.sh

demo-lab: build
	@PATH="$(CURDIR)/bin:$$PATH" scripts/demo-lab.sh

install: build
	packaging/scripts/stage.sh bin bin "$(DESTDIR)$(PREFIX)" "$(PREFIX)"
	install -m 755 bin/fracgpu-sim "$(DESTDIR)$(PREFIX)/bin/"

ARCHES ?= amd64 arm64
package: build $(NFPM)
	scripts/python-tools.sh
	PYTHON=$(PYTHON) NFPM=$(NFPM) VERSION=$(VERSION) packaging/scripts/package.sh $(ARCHES)

hardware-check:
	VERSION=$(VERSION) packaging/scripts/hardware-check.sh "$$(go env GOARCH)"

soak:
	FRACGPU_SOAK=1 go test -count=1 -timeout 4h -v -run 'TestKillsUnderFaults|TestNothingGrows' ./e2e

test-vm:
	$(MAKE) package ARCHES=amd64
	e2e/vm/run.sh dist/fracgpu_*_amd64.deb dist/fracgpu-sim_*_amd64.deb

KUBE_TEST := PATH="$(TOOLS)/kube/bin:$$PATH" go test -count=1 -timeout 40m -tags cluster
test-kube:
	scripts/kube-tools.sh
	$(KUBE_TEST) -run TestKube ./e2e

# As root, like test-vm.
test-vm-kube:
	scripts/kube-tools.sh
	$(MAKE) package ARCHES=amd64
	$(KUBE_TEST) -v -run TestGuestKubelet ./e2e

# As root, with Debian's slurmctld, slurmd, slurm-client, munge and iproute2 installed. None of their services need run.
test-slurm:
	CI=true go test -count=1 -timeout 10m -tags cluster -run TestSlurm ./e2e

# As root, for a network of its own: Ray looks for a cloud's metadata service. The frameworks take over 2 GB.
test-frameworks: build
	[ -d $(TOOLS)/frameworks ] || micromamba create -y -q -p $(TOOLS)/frameworks -c conda-forge \
		python=3.12 pytest pytorch-cpu jax 'jaxlib=*=cpu*' ray-core jupyterhub-base ipython docker-compose cupy-core
	cd python && PATH="$(CURDIR)/bin:$$PATH" unshare --net sh -ec \
		'busybox ip link set lo up; $(TOOLS)/frameworks/bin/python -B -m pytest -q -p no:cacheprovider tests/test_frameworks.py'

# As root, on a host with a free card. It changes no setting of the card.
test-gpu: build
	cd e2e/gpu && PATH="$(CURDIR)/bin:$$PATH" python3 -B -m pytest -p no:cacheprovider

# TRACE is the path of openb_pod_list_default.csv, from Alibaba's 2023 GPU trace. The figures and their plot are kept in dist/.
BENCH ?= .
bench: SHELL := bash
bench:
	@mkdir -p dist
	set -o pipefail; FRACGPU_BENCH_TRACE="$(abspath $(TRACE))" \
		go test -p 1 -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 1h ./agent/internal/ledger ./internal/kube/dra ./e2e | tee dist/bench.txt
	@if grep -q ^BenchmarkPacking/ dist/bench.txt; then go run ./scripts/plot <dist/bench.txt >dist/packing.svg; fi

# The end-to-end tests mostly wait, so more of them run at once than a small machine has cores.
test:
	FRACGPU_TEST_RACE=1 go test -count=1 -parallel 4 -timeout 15m ./...

test-race:
	FRACGPU_TEST_RACE=1 go test -race -count=1 -timeout 30m ./...

# The commits of the releases whose Go client, in api/, must keep working.
RELEASES := 7145c1aa662c348d3199a4aa41f59bf0be96a0dd 7a0935afb421d02b63b5ee1bf7883646b9e034ce fc5f22faee8507683ef0af447dbb35a59246105c
lint: $(GOLANGCI) $(BUF) $(APIDIFF)
	go build ./...
	$(GOLANGCI) run
	clang-tidy --quiet limiter/*.c -- -std=gnu11 -Wall -Wextra -ffreestanding
	$(BUF) lint
	$(BUF) breaking --against api/testdata/released.binpb
	scripts/apidiff.sh $(APIDIFF) $(RELEASES)
	scripts/python-tools.sh
	$(PYTHON) -m ruff check --no-cache --config python/pyproject.toml .
	$(PYTHON) -m ruff format --no-cache --config python/pyproject.toml --check --exclude '*.md' .
	cd python && $(PYTHON) -m mypy --strict --cache-dir $(TOOLS)/mypy

generate: $(BUF) $(GEN_GO) $(GEN_GRPC)
	PATH="$(dir $(GEN_GO)):$(dir $(GEN_GRPC)):$$PATH" $(BUF) generate
	go test -count=1 -run TestReference ./e2e -update

check-generated: generate
	git diff --exit-code -- api docs/commands.md docs/metrics.md
	go mod tidy -diff

FUZZTIME ?= 20s
fuzz:
	@grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z]*' . | while IFS=: read -r file target; do \
		go test -run '^$$' -fuzz "^$${target#func }$$" -fuzztime $(FUZZTIME) "$$(dirname "$$file")" || exit 1; done

clean:
	rm -rf bin dist

# install MODULE: the version is the end of the tool's folder name.
install-tool = GOBIN=$(@D) go install $(1)@$(lastword $(subst -v, v,$(notdir $(@D))))
$(APIDIFF):
	$(call install-tool,golang.org/x/exp/cmd/apidiff)
$(GEN_GO):
	$(call install-tool,google.golang.org/protobuf/cmd/protoc-gen-go)
$(GEN_GRPC):
	$(call install-tool,google.golang.org/grpc/cmd/protoc-gen-go-grpc)
$(NFPM):
	$(call install-tool,github.com/goreleaser/nfpm/v2/cmd/nfpm)

# These come ready-made, since each takes minutes to compile.
$(BUF) $(GOLANGCI):
	micromamba create -y -q -p $(dir $(@D)) -c conda-forge $(subst -v,=,$(notdir $(abspath $(@D)/..)))
