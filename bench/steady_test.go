package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// steadyResult is the time from an event to the start of the reconcile that
// succeeds. The workers are never all busy, so all of it is the library's doing.
type steadyResult struct {
	p99, worst time.Duration
	refused    int
}

// steadyState runs three controllers on one 10/s upstream for six hours. They
// start with all their objects queued, which is the early burst of 429s. From
// then on, resyncs and watch events use half of the limit.
func steadyState(transport bool) (r steadyResult) {
	const (
		controllers = 3
		objects     = 125 // each
		resync      = 5 * time.Minute
		eventGap    = 2400 * time.Millisecond // on average, over all controllers
		length      = 6 * time.Hour
	)
	simulate(func() {
		w := newWorld(scenario{objects: objects, requests: 3, limit: tenASecond}, 1)
		t := newThrottle(logr.Discard(), w.seed)
		var client http.RoundTripper = w
		if transport {
			client = wrappers.Transport(t, w)
		}
		type event struct {
			controller int
			key        reconcile.Request
		}
		var mu sync.Mutex
		var delays []time.Duration
		pending := map[event]time.Time{}

		keys, queues := w.keys(), make([]queue, controllers)
		for i := range queues {
			next := w.reconciler(client)
			o, timed := wrappers.Controller(t, fmt.Sprint(i), withUnnamedQueue(baseOptions(logr.Discard())), reconcile.Reconciler(
				reconcile.Func(func(ctx context.Context, key reconcile.Request) (reconcile.Result, error) {
					began := time.Now()
					result, err := next.Reconcile(ctx, key)
					mu.Lock()
					defer mu.Unlock()
					if at, ok := pending[event{i, key}]; ok && err == nil && !at.After(began) {
						delays = append(delays, began.Sub(at))
						delete(pending, event{i, key})
					}
					return result, err
				})))
			o.Reconciler = timed
			var stop func()
			queues[i], stop = start(o, keys)
			defer stop()
		}
		send := func(n int) {
			e := event{n % controllers, keys[n/controllers%objects]}
			mu.Lock()
			if _, ok := pending[e]; !ok {
				pending[e] = time.Now()
			}
			mu.Unlock()
			queues[e.controller].Add(e.key)
		}
		var sources sync.WaitGroup
		sources.Go(func() { // each object's resync has its own phase, as RequeueAfter gives
			for n := 0; time.Since(w.began) < length; n++ {
				time.Sleep(resync / (controllers * objects))
				send(n)
			}
		})
		sources.Go(func() {
			for random := rand.New(rand.NewPCG(1, 3)); time.Since(w.began) < length; {
				time.Sleep(time.Duration(random.ExpFloat64() * float64(eventGap)))
				send(random.IntN(controllers * objects))
			}
		})
		sources.Wait()
		time.Sleep(time.Minute)

		mu.Lock()
		defer mu.Unlock()
		for _, at := range pending {
			delays = append(delays, time.Since(at))
		}
		same := func(d time.Duration) time.Duration { return d }
		r = steadyResult{quantile(delays, 0.99, same), quantile(delays, 1, same), len(w.refused)}
	})
	return r
}

var transports = map[string]bool{controllerAlone.name: false, withTransport.name: true}

func BenchmarkSteadyState(b *testing.B) {
	for name, transport := range transports {
		b.Run(name, func(b *testing.B) {
			var r steadyResult
			for b.Loop() {
				r = steadyState(transport)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(r.p99.Seconds(), "p99-delay-s")
			b.ReportMetric(r.worst.Seconds(), "worst-delay-s")
			b.ReportMetric(float64(r.refused), "429s")
		})
	}
}

func TestSteadyState(t *testing.T) {
	for name, transport := range transports {
		withRerun(t, func(t testing.TB) {
			r := steadyState(transport)
			if r.refused == 0 {
				t.Errorf("%s met no limit", name)
			}
			cell := func(column string) figure { return published(t, "Steady state", labels[name], column)[0] }
			cell("99th percentile").atMost(t, r.p99.Seconds(), secondsMargin)
			cell("Longest").atMost(t, r.worst.Seconds(), extremeMargin)
		})
	}
}
