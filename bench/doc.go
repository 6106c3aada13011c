// Package bench measures the library against its peers. Real controllers run in
// virtual time against modelled upstreams, so the results do not depend on the
// machine. Everything is in the test files; docs/benchmarks.md has the figures.
//
// # Tuning
//
// With these flags, "go test -run Tune" in this directory prints what is needed
// to work on the library's behaviour:
//
//	-rows REGEXP     the median and the worst seed of each row, beside its targets
//	-seeds N         how many seeds -rows runs
//	-worst N         the N worst mixes of the tuning range, which TestMixes never draws
//	-mixes N         how many mixes -worst draws
//	-draws           the sweep of rate limits on the tuning range
//	-row NAME        a replay of one row: every event, request and log line
//	-mix N           the same for one mix
//	-draw N          the same for one draw of that sweep
//	-seed N          the seed of a replay, as -rows and -worst print it
//	-setup NAME      only Controller, Controller+Transport, stock, backoff and so on
//	-baselines FILE  where to keep the mixes' runs of stock and backoff
//
// The baselines do not depend on the library, so their file stays good until the
// modelled world changes. Keep it outside the repository. A seed fixes every
// delay and draw, but not the order of goroutines that wake at the same instant,
// so a replay can differ from the run that it repeats.
package bench
