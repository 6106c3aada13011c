package bench

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/logging"
)

// outages are the two ways for a registry to be gone. The breaker deals with the
// first, and the logger with the second.
var outages = map[string]error{
	"refusing": errRefused,
	"down":     errors.New("failed to obtain root manifest: dial tcp 192.0.2.1:443: connect: connection refused"),
}

// writeCounter counts zap's lines, each of which is one write.
type writeCounter struct{ atomic.Int64 }

func (c *writeCounter) Write(p []byte) (int, error) {
	c.Add(1)
	return len(p), nil
}

// totalOutage fails 375 objects with err. It returns the lines logged in the first
// ten minutes and, if it runs for long, the heap at six hours over that at one.
func totalOutage(err error, wrapped, long bool) (lines int, growth float64) {
	simulate(func() {
		var out writeCounter
		var t *throttle.Throttle
		log := zap.New(zap.WriteTo(&out))
		if wrapped {
			log = logging.New(throttle.Options{}, zap.WriteTo(&out))
			t = newThrottle(log, 0)
		}
		o, r := wrappers.Controller(t, "bench", baseOptions(log), reconcile.Reconciler(
			reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
				time.Sleep(requestTime)
				return reconcile.Result{}, err
			})))
		o.Reconciler = r
		_, stop := start(o, fleet(375))
		defer stop()
		time.Sleep(10 * time.Minute)
		if lines = int(out.Load()); long {
			time.Sleep(50 * time.Minute)
			first := liveHeap()
			time.Sleep(5 * time.Hour)
			growth = liveHeap() / first
		}
	})
	return lines, growth
}

func BenchmarkOutage(b *testing.B) {
	for name, err := range outages {
		for stack, wrapped := range map[string]bool{"stock+zap": false, "Controller+logging": true} {
			b.Run(name+"/"+stack, func(b *testing.B) {
				for b.Loop() {
					lines, growth := totalOutage(err, wrapped, wrapped)
					b.ReportMetric(float64(lines), "lines-in-10m")
					if wrapped {
						b.ReportMetric(growth, "heap-6h/1h")
					}
				}
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}

func TestAnOutageIsQuietAndLeaksNothing(t *testing.T) {
	for name, err := range outages {
		lines, growth := totalOutage(err, true, true)
		cell := func(column string) figure { return published(t, "Image cache and logging", name, column)[0] }
		cell("With Controller and logging").atMost(t, float64(lines), countMargin)
		cell("Its heap after 6 hours, over that after 1").atMost(t, growth, ratioMargin)
	}
}
