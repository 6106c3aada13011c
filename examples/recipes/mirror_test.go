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

func TestARefusingMirrorBringsNoKeyBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		th := newThrottle(t, throttle.Options{})
		const mirror, origin = "mirror.example", "registry.example"
		var served atomic.Int32
		lookUp := func(ctx context.Context, host string) error {
			return th.Do(ctx, host, func(context.Context) error {
				if host == mirror {
					return errRefusedForAnHour
				}
				served.Add(1)
				return nil
			})
		}
		keys := requests("a", "b", "c", "d", "e")
		start(t, th, "cluster", func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
			err := lookUp(throttle.Optional(ctx), mirror)
			if err != nil {
				err = lookUp(ctx, origin)
			}
			return ctrl.Result{}, err
		}, keys)

		for _, wait := range []time.Duration{5 * time.Second, 3 * time.Hour} {
			time.Sleep(wait)
			if n := int(served.Load()); n != len(keys) {
				t.Errorf("after %v the origin has served %d lookups, want %d", wait, n, len(keys))
			}
		}
	})
}
