package recipes

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

func TestAScanWaitsBetweenPagesAndDoesNotStartAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The gap between pages is longer than the second that new work would wait.
		const pages, qps = 50, 0.25
		th := newThrottle(t, throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{"api.example": {QPS: qps}}})
		var read atomic.Int32
		var finished atomic.Bool
		readPage := func(ctx context.Context, page int) (more bool, err error) {
			err = th.Do(ctx, "api.example", func(context.Context) error {
				read.Add(1)
				finished.Store(page == pages)
				return nil
			})
			return page < pages, err
		}
		start(t, th, "scan", func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
			for page := 1; ; page++ {
				more, err := readPage(ctx, page)
				if err != nil || !more {
					return ctrl.Result{}, err
				}
			}
		}, requests("repository"))

		const needed = pages / qps * time.Second
		time.Sleep(needed / 2)
		if finished.Load() {
			t.Error("the scan ran at twice the ceiling")
		}
		time.Sleep(needed)
		if !finished.Load() || read.Load() != pages {
			t.Errorf("%d pages were read, want each of %d once", read.Load(), pages)
		}
	})
}
