package bench

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/logging"
)

// writeCounter counts zap's lines, each of which is one write.
type writeCounter struct{ atomic.Int64 }

func (c *writeCounter) Write(p []byte) (int, error) {
	c.Add(1)
	return len(p), nil
}

// BenchmarkOutage has the two ways for a registry to be gone. The throttle deals with the first, and the logger with the second.
func BenchmarkOutage(b *testing.B) {
	errDown := errors.New("failed to obtain root manifest: dial tcp 192.0.2.1:443: connect: connection refused")
	sim.Report(b, "refusing/stock+zap", func() sim.Figures { return outage(errRefused, false) })
	sim.Report(b, "refusing/Controller+logging", func() sim.Figures { return outage(errRefused, true) })
	sim.Report(b, "down/stock+zap", func() sim.Figures { return outage(errDown, false) })
	sim.Report(b, "down/Controller+logging", func() sim.Figures { return outage(errDown, true) })
}

// outage fails 375 objects with err. It gives the lines logged in the first ten minutes
// and, for the library, the heap after six hours over that after one.
func outage(err error, wrapped bool) sim.Figures {
	figures := sim.Figures{}
	sim.Run(func() {
		var out writeCounter
		fail := reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
			time.Sleep(requestTime)
			return reconcile.Result{}, err
		})
		o := unwrapped(zap.New(zap.WriteTo(&out)), fail)
		if wrapped {
			log := logging.New(throttle.Options{}, zap.WriteTo(&out))
			o = wrap(sim.NewThrottle(log, 0), tenWorkers(log), fail)
		}
		q, stop := sim.Start(o)
		defer stop()
		for _, key := range clusters(375) {
			q.Add(key)
		}
		time.Sleep(10 * time.Minute)
		figures["lines-in-10m"] = float64(out.Load())
		if wrapped {
			time.Sleep(50 * time.Minute)
			first := liveHeap()
			time.Sleep(5 * time.Hour)
			figures["heap-6h/1h"] = liveHeap() / first
		}
	})
	return figures
}
