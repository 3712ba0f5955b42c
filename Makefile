PREFIX ?= /usr/local

ifeq ($(shell id -u):$(if $(SUDO_USER),sudo),0:sudo)
# sudo shortens PATH, so look first where the caller's login shell finds Go, and then where Go's installer puts it.
callers_go := $(shell runuser -l '$(SUDO_USER)' -c 'command -v go' </dev/null 2>/dev/null | grep '^/.*/go$$') \
	$(wildcard /usr/local/go/bin/go)
# Root must own nothing in the caller's caches, nor the index that git rewrites when Go stamps a version.
export HOME := $(shell echo ~root)
unexport GOCACHE GOMODCACHE GOPATH XDG_CACHE_HOME XDG_CONFIG_HOME
export GIT_OPTIONAL_LOCKS := 0
endif

GO ?= $(firstword $(callers_go) $(shell command -v go) $(wildcard /usr/local/go/bin/go /snap/bin/go))
goroot := $(if $(GO),$(shell HOME='$(HOME)' XDG_CONFIG_HOME= $(GO) env GOROOT))
ifeq ($(goroot),)
$(error cannot find Go; name it, as in: sudo make test GO="$$(command -v go)")
endif
export PATH := $(goroot)/bin:$(PATH):/usr/sbin:/sbin

PKGS ?= ./...
# An end-to-end test mostly waits, so more run at once than a small machine has cores.
JOBS ?= 4
ARCHES ?= amd64 arm64
BUILD_FLAGS ?= -ldflags=-s
root = $(DESTDIR)$(PREFIX)

.PHONY: build install dist tools test test-unit test-stores test-integration test-agents test-latest-agents test-stock test-vm lint demo bench shell clean
.NOTPARALLEL:

build:
	CGO_ENABLED=0 go build -o bin/ ./cmd/...

install:
	umask 022; CGO_ENABLED=0 go build $(BUILD_FLAGS) -o '$(root)/bin/' ./cmd/...
	@integration/dist/extras.sh '$(root)'

dist: BUILD_FLAGS += -trimpath
dist:
	@rm -rf dist && mkdir dist
	@integration/dist/dist.sh dist '$(BUILD_FLAGS)' $(ARCHES)

tools:
	@integration/tools/install.sh debian

test: test-unit test-stores test-integration test-agents test-stock

# By default every process of a race build sleeps for a second as it exits, and the CLI's tests start many.
test-unit: tools
	CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 go test -race -timeout=40m $(value ARGS) $$(go list $(PKGS) | grep -Ev '/integration(/vm|/agents)?$$')
	$(if $(filter ./...,$(PKGS)),GRANTFS_TEST_LEDGER=postgres CGO_ENABLED=1 go test -race -timeout=40m $(value ARGS) ./grantd/internal/server ./grantd/internal/gate ./grantd/internal/broker/... ./grantd/internal/console/...)

# The gate's tests once more on each other S3 server, without the slow ones that publish little or do not depend on the store.
test-stores: tools
	@for store in minio garage; do \
		if ! PATH=/var/cache/grantfs-test/$$store:$$PATH command -v $$store >/dev/null; then \
			echo "SKIPPED: the tests on $$store, which is not installed; see docs/internals/testing.md"; continue; \
		fi; \
		echo "on $$store:"; \
		GRANTFS_TEST_STORE=$$store CGO_ENABLED=0 go test -skip 'FaultAtEveryRequest|^Test(List|Search|ATreePut|ReadGivesUp)' \
			$(value ARGS) ./grantd/internal/gate || exit; \
	done

test-integration: tools
	CGO_ENABLED=0 go test -count=1 -timeout=50m -parallel=$(JOBS) ./integration $(value ARGS)

test-agents: tools
	@integration/tools/install.sh agents
	CGO_ENABLED=0 go test -count=1 -timeout=30m -parallel=2 ./integration/agents $(value ARGS)

test-latest-agents: tools
	@integration/tools/install.sh agents latest
	CGO_ENABLED=0 go test -count=1 -timeout=30m -parallel=2 ./integration/agents -image agents-latest $(value ARGS)

test-stock: tools
	@integration/tools/install.sh stock
	CGO_ENABLED=0 go test -count=1 -timeout=60m ./integration/vm -run TestStock $(value ARGS)

test-vm: tools
	@integration/tools/install.sh vm
	CGO_ENABLED=0 go test -count=1 -timeout=0 ./integration/vm -mappings 30 -power-cuts 5 $(value ARGS)

lint:
	@files=$$(gofmt -l $(PKGS:/...=)) && test -z "$$files" || { echo "gofmt would change: $$files" >&2; exit 1; }
	CGO_ENABLED=0 go vet $(PKGS)
	CGO_ENABLED=0 go tool -modfile=integration/tools/lint/go.mod golangci-lint run $(PKGS)

demo bench:
	@integration/tools/install.sh $@
	@CGO_ENABLED=0 go run ./integration/$@ $(value ARGS)

shell: tools
	@CGO_ENABLED=0 go run ./integration/rig/shell $(value ARGS)

clean:
	rm -rf bin dist
