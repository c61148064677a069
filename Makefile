export CGO_ENABLED := 0
export AWS_EC2_METADATA_DISABLED := true
export HF_HUB_DISABLE_TELEMETRY := 1
# With the same flags everywhere, the tests, the binary and the wheel share what has been compiled.
export GOFLAGS := $(sort $(shell go env GOFLAGS) -trimpath)

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
TOOLS := $(CURDIR)/.tools
PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
PYTHON_LINTERS := ruff==0.17.8 mypy==2.5.0
MODULES = $(shell go list -m -f '{{.Dir}}')
PYTHON_FILES = $(shell find . -name '*.py' -not -path './.*')

.PHONY: build install test race race-build noasm arm64 lint tidy check cross compat tools interop python soak fuzz bench scale dist demo generate clean

build:
	go build -ldflags "-X main.release=$(VERSION)" -o bin/ ./cmd/mstore

# Into GOBIN, or else GOPATH/bin.
install:
	go install -ldflags "-X main.release=$(VERSION)" ./cmd/mstore

# The pattern work stands for the packages of every module in go.work.
test:
	go test -timeout 30m work

# The race detector itself needs a C compiler. The crash tests repeat one command thousands of times, and run in `make test` alone.
race:
	CGO_ENABLED=1 go test -race -timeout 60m $$(go list work | grep -v /crashtest)

# What `make race` compiles first. CI does it while other tests wait.
race-build:
	CGO_ENABLED=1 go build -race work

# The portable kernels: their packages, those that call them, and the frozen stores.
noasm:
	go test -tags noasm -timeout 30m ./internal/chunk/... ./internal/lib/... ./internal/values ./internal/source ./internal/scan ./internal/checkout ./store
	go test -tags noasm -run Scripts/frozen ./testscripts

# The NEON kernels against their portable twins, and the frozen vectors on another processor. It needs qemu-user.
arm64:
	GOARCH=arm64 go test -exec qemu-aarch64 -vet asmdecl -skip Frozen ./internal/chunk/codec
	GOARCH=arm64 go test -exec qemu-aarch64 -run Frozen ./internal/chunk/...

lint: $(TOOLS)/golangci-lint $(TOOLS)/lint/bin/ruff
	@unformatted=$$(gofmt -l $$(go list -tags compat,interop,soak -f '{{.Dir}}' work)); test -z "$$unformatted" || { echo "gofmt: $$unformatted"; exit 1; }
	.ci/modules $(PLATFORMS)
	go test ./internal
	$(TOOLS)/golangci-lint run --timeout 20m $(MODULES:=/...)
	$(TOOLS)/lint/bin/ruff check --no-cache $(PYTHON_FILES)
	$(TOOLS)/lint/bin/mypy --cache-dir $(TOOLS)/mypy $(filter-out ./python/tests/%,$(PYTHON_FILES))

tidy:
	for dir in $(MODULES); do GOWORK=off go -C $$dir mod tidy || exit 1; done

check: lint race

# That the other platforms compile and link. Unoptimised code shows it sooner, and `make dist` builds the real thing.
cross:
	for p in $(filter-out $(shell go env GOOS)/$(shell go env GOARCH),$(PLATFORMS)); do \
		GOOS=$${p%/*} GOARCH=$${p#*/} go build -gcflags 'all=-N -l -dwarf=false' -o /dev/null ./cmd/mstore || exit 1; done

# The first release, built from git's history, against today's code.
compat: $(TOOLS)/first-release/mstore
	MSTORE_FIRST_RELEASE=$(TOOLS)/first-release go test -count 1 -timeout 20m -tags compat ./compat

# The outside programs that tests run.
tools:
	interop/install.sh $(TOOLS)

interop: tools
	PATH="$(TOOLS)/seaweedfs/bin:$(TOOLS)/caddy/bin:$(TOOLS)/ollama/bin:$$PATH:$(TOOLS)/llama.cpp/bin" MSTORE_INTEROP_PYTHON=$(TOOLS)/python/bin/python MSTORE_INTEROP_OLD_HUB=$(TOOLS)/old-hub \
		go test -count 1 -timeout 40m -tags interop ./interop

# The Python package, in the environment of the interop tests.
python: build tools
	PATH="$(TOOLS)/seaweedfs/bin:$$PATH" MSTORE_BINARY=$(CURDIR)/bin/mstore $(TOOLS)/python/bin/python -m pytest -q -p no:cacheprovider python/tests

soak:
	go test -count 1 -timeout 0 -v -tags soak ./soak

# Every fuzz target in turn, each for FUZZTIME and within 4 GiB.
FUZZTIME ?= 3m
fuzz:
	.ci/fuzz $(FUZZTIME)

# It needs Linux, with GNU time, openssl, restic, rsync and zstd.
bench: build tools $(TOOLS)/bench/bin/python
	PATH="$(CURDIR)/bin:$$PATH" $(TOOLS)/bench/bin/python bench/compare.py .bench
	MSTORE_BINARY=$(CURDIR)/bin/mstore PYTHONPATH=python $(TOOLS)/python/bin/python bench/python.py .bench/python --make-from .bench/smol/smol

scale: build
	PATH="$(CURDIR)/bin:$$PATH" go test -timeout 0 -run '^$$' -bench . -benchtime 1x ./bench

dist:
	.ci/dist $(VERSION) $(PLATFORMS)

demo: build
	docs/demo.sh

generate:
	go generate work

clean:
	rm -rf bin dist .bench .demo .tools

$(TOOLS)/golangci-lint:
	GOBIN=$(TOOLS) go install $(GOLANGCI_LINT)

$(TOOLS)/first-release/mstore: .ci/first-release
	.ci/first-release $(@D)

$(TOOLS)/lint/bin/ruff:
	python3 -m venv $(TOOLS)/lint
	$(TOOLS)/lint/bin/pip install -q $(PYTHON_LINTERS)

$(TOOLS)/bench/bin/python: bench/requirements.txt
	python3 -m venv --clear $(TOOLS)/bench
	$(TOOLS)/bench/bin/pip install -q -r $<
