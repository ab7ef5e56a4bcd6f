VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)

# The tests mostly wait for servers, so more run at once than there are cores.
# Go's test cache cannot see that the binary under test has changed.
PARALLEL ?= 8
TEST = go test -count=1 -p 2 -parallel $(PARALLEL) -timeout 25m $(TESTFLAGS)
PG_VERSIONS ?= 14 15 16 17 18 19
KAFKA_VERSIONS ?= 3.9 4.3
FUZZTIME ?= 30s
BIN ?= bin/walpost
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

GOLANGCI_LINT ?= $(or $(shell command -v golangci-lint),go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0)
NFPM ?= $(or $(shell command -v nfpm),go run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.49.1)

.PHONY: build dist test test-versions test-kafka-versions test-repack test-large test-packages test-alerts lint fuzz demo bench chaos soak verify-memory clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)' -o '$(BIN)' ./cmd/walpost

# For example: make dist VERSION=1.2.0 PLATFORMS=linux/amd64
dist:
	VERSION='$(VERSION)' PLATFORMS='$(PLATFORMS)' NFPM='$(NFPM)' deploy/package/dist.sh

# The rig fetches the servers that it lacks. WALPOST_TEST_PG and WALPOST_TEST_KAFKA pick their versions.
test:
	$(TEST) -race ./...

# The race detector doubles the time, and finds nothing that depends on a server's version.
test-versions:
	@set -e; for version in $(PG_VERSIONS); do \
		echo "Postgres $$version"; \
		WALPOST_TEST_PG=$$version $(TEST) ./test/e2e/...; \
	done

test-kafka-versions:
	@set -e; for version in $(KAFKA_VERSIONS); do \
		echo "Kafka $$version"; \
		WALPOST_TEST_KAFKA=$$version $(TEST) ./test/e2e/...; \
	done

# Installs the deb on this machine and removes it again, so it needs root and dpkg.
test-packages: dist
	go test -count=1 -timeout 15m -tags packages $(TESTFLAGS) ./test/ops/packages

# Needs Debian's postgresql-VERSION-repack, which conda-forge lacks.
test-repack:
	go test -count=1 -tags repack $(TESTFLAGS) ./test/e2e -run PgRepack

# Rows of 200 and 600 MB. Postgres needs about 3 GB of memory for them.
test-large:
	go test -count=1 -timeout 15m -parallel 1 -tags large $(TESTFLAGS) ./test/e2e -run LargeRow

# The Kafka outage of `make test`, with the alerts' own thresholds and delays.
test-alerts:
	go test -count=1 $(TESTFLAGS) ./test/ops -run KafkaOutage -shipped-alerts

lint:
	go vet -tags large,packages,repack ./...
	$(GOLANGCI_LINT) run ./...

# go test fuzzes one target of one package at a time.
fuzz:
	@set -e; for dir in $$(grep -rl --include='*_test.go' '^func Fuzz' . | sed 's,/[^/]*$$,,' | sort -u); do \
		for target in $$(sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\)(.*/\1/p' $$dir/*_test.go); do \
			echo "$$dir $$target"; \
			go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) $$dir; \
		done; \
	done

demo: build
	WALPOST_TEST_BIN='$(CURDIR)/bin/walpost' go run ./test/demo

# For example: make bench BENCHFLAGS='-scenarios check -runs 5'. See docs/benchmark.md.
bench: build
	WALPOST_TEST_BIN='$(CURDIR)/bin/walpost' go run ./test/bench $(BENCHFLAGS)

# For example: make chaos CHAOSFLAGS='-schedules operator,maintenance -seed 7'
chaos: build
	WALPOST_TEST_BIN='$(CURDIR)/bin/walpost' go run ./test/chaos/cmd $(CHAOSFLAGS)

soak: build
	WALPOST_TEST_BIN='$(CURDIR)/bin/walpost' go run ./test/soak $(SOAKFLAGS)

# For example: make verify-memory VERIFYFLAGS='-rows 1000000'
verify-memory: build
	WALPOST_TEST_BIN='$(CURDIR)/bin/walpost' go run ./test/housekeeping/memory $(VERIFYFLAGS)

clean:
	rm -rf bin dist
