GOLANGCI_LINT_VERSION := v2.12.2
GOLANGCI_LINT := $(CURDIR)/bin/golangci-lint-$(GOLANGCI_LINT_VERSION)

.PHONY: demo test race test-bench check lint compat bench chart soak fuzz e2e

demo: ## 375 clusters against a rate-limited registry; flags go in ARGS
	@go run ./examples/demo $(ARGS)

test: ## the library and the examples
	go test ./... ./examples/...

race: ## the same under the race detector, which needs a C compiler
	go test -race -timeout 20m ./... ./examples/...

test-bench: ## the short tests in bench/, with a sample of the sweep that guards its averages
	go test -timeout 20m ./bench/...

check: ## the type check
	go build work
	go vet -tags e2e work

lint: $(GOLANGCI_LINT)
	for module in . examples bench; do (cd $$module && $(GOLANGCI_LINT) run) || exit; done

compat: ## the library's tests on the older controller-runtimes; make test has the newest
	GOWORK=off go test ./...
	mkdir -p bin && cp go.mod bin/v0.24.mod && cp go.sum bin/v0.24.sum
	GOWORK=off go get -modfile bin/v0.24.mod sigs.k8s.io/controller-runtime@v0.24.1
	GOWORK=off go test -mod mod -modfile bin/v0.24.mod ./...

bench: ## BENCH picks benchmarks by name
	go test -run '^$$' -bench '$(or $(BENCH),.)' -timeout 1h ./bench/...

chart: ## redraws the README's chart
	go test ./bench -count 1 -run TestChart -chart $(CURDIR)/docs/bucket.svg

soak: ## ten minutes of 50 controllers in real time, under the race detector
	go test -race ./bench -count 1 -v -run TestSoak -soak 10m -timeout 30m

fuzz: ## a minute for each fuzz target
	for package in $$(go list ./...); do for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
		go test $$package -run '^$$' -fuzz "^$$target$$" -fuzztime 1m || exit; done; done

e2e: ## the example operator on real servers; see docs/e2e.md
	examples/e2e/run.sh

$(GOLANGCI_LINT):
	GOWORK=off GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
	mv bin/golangci-lint $@
