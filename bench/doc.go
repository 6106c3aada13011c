// Package bench measures the library against its peers. Real controllers run in
// virtual time against modelled upstreams, so the results do not depend on the
// machine. Everything is in the test files; docs/benchmarks.md has the figures.
package bench
