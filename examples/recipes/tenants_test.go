package recipes

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

func TestASpentPullSecretHoldsOnlyItsOwnKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const each = 20
		var names []string
		secrets := map[string]string{}
		for _, secret := range []string{"spent", "good"} {
			for i := range each {
				name := fmt.Sprint(secret, i)
				names = append(names, name)
				secrets[name] = secret
			}
		}
		pullSecretName := func(req ctrl.Request) string { return secrets[req.Name] }

		bySecret := wrappers.WithTenant(func(req ctrl.Request) string {
			return req.Namespace + "/" + pullSecretName(req)
		})

		th := newThrottle(t, throttle.Options{})
		var served atomic.Int32
		start(t, th, "cluster", func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
			return ctrl.Result{}, th.Do(ctx, "registry.example", func(context.Context) error {
				if pullSecretName(req) == "spent" {
					return errRefusedForAnHour
				}
				served.Add(1)
				return nil
			})
		}, requests(names...), bySecret)

		time.Sleep(5 * time.Second)
		if served.Load() != each {
			t.Errorf("%d keys of the good secret are done, want %d", served.Load(), each)
		}
		if held := th.Status().Tenants; len(held) != 1 || held[0].Name != "clusters/spent" {
			t.Errorf("the status holds %+v, want the spent secret alone", held)
		}
	})
}
