GOLANGCI_LINT_VERSION := v2.12.2
GOLANGCI_LINT := $(CURDIR)/bin/golangci-lint-$(GOLANGCI_LINT_VERSION)
APIDIFF_VERSION := v0.0.0-20261121134650-e1094eeca1b5
APIDIFF := $(CURDIR)/bin/apidiff-$(APIDIFF_VERSION)

# The race detector needs a C compiler.
RACE := $(shell test "$$(go env CGO_ENABLED)" = 1 && command -v "$$(go env CC)" >/dev/null && echo -race)

.PHONY: demo test check lint api api-baseline compat bench chart soak fuzz e2e

demo: ## 375 clusters against a rate-limited registry; flags go in ARGS
	@go run ./examples/demo $(ARGS)

test: ## every module; the simulations in bench/ measure memory, so they run without -race
	go test $(RACE) ./... ./examples/...
	go test -timeout 30m ./bench/...

check: ## the type check
	go build work
	go vet -tags e2e work

lint: $(GOLANGCI_LINT)
	for module in . examples bench; do (cd $$module && $(GOLANGCI_LINT) run) || exit; done

api: $(APIDIFF) ## nothing that was released has broken
	.ci/api $(APIDIFF) check

api-baseline: $(APIDIFF) ## at a release, records the checkout's API as the one to keep
	.ci/api $(APIDIFF) record

compat: ## the library's tests on the older controller-runtimes; make test has the newest
	GOWORK=off go test ./...
	mkdir -p bin && cp go.mod bin/v0.24.mod && cp go.sum bin/v0.24.sum
	GOWORK=off go get -modfile bin/v0.24.mod sigs.k8s.io/controller-runtime@v0.24.1
	GOWORK=off go test -mod mod -modfile bin/v0.24.mod ./...

bench: ## BENCH picks benchmarks by name
	go test -run '^$$' -bench '$(or $(BENCH),.)' -timeout 1h ./bench/...

chart: ## redraws the README's chart
	go test ./bench -count 1 -run TestChart -chart $(CURDIR)/docs/bucket.svg

soak: ## ten minutes of 50 controllers in real time
	go test $(RACE) ./bench -count 1 -v -run TestSoak -soak 10m -timeout 30m

fuzz: ## a minute for each fuzz target
	for package in $$(go list ./...); do for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
		go test $$package -run '^$$' -fuzz "^$$target$$" -fuzztime 1m || exit; done; done

e2e: ## the example operator on real servers; see docs/e2e.md
	examples/e2e/run.sh

$(GOLANGCI_LINT):
	GOWORK=off GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
	mv bin/golangci-lint $@

$(APIDIFF):
	GOWORK=off GOBIN=$(CURDIR)/bin go install golang.org/x/exp/cmd/apidiff@$(APIDIFF_VERSION)
	mv bin/apidiff $@
