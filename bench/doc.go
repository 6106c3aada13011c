// Package bench measures the library beside its peers. Real controllers run in virtual time
// against modelled upstreams, so only the benchmarks of cost depend on the machine.
// Everything is in the test files, and docs/benchmarks.md has the figures.
//
// To find a slow case and see why, run these in this directory:
//
//	go test -run '^$' -bench 'Rows/./(Controller|Transport)'
//	go test -run '^$' -bench Sweep -first 1000 -draws 100 -v
//	go test -run '^$' -bench 'Sweep/(mix|latecomers)/Transport' -v
//	go test -run Replay -replay mix-1042 -setup Transport
//
// A seed fixes every delay and the library's jitter. It does not fix the order of goroutines
// that wake at the same instant, so two runs can differ.
package bench
