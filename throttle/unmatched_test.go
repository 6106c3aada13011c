package throttle_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/util/workqueue"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// A name such as quay.io/org cannot be an error, because Do and WithUpstream may use any name.
func TestALimitThatMatchesNoUpstreamIsLogged(t *testing.T) {
	limits := map[string]throttle.UpstreamOptions{"quay.io/org": {QPS: 5}, "*.io": {QPS: 5}}
	for _, given := range []string{"to New", "to Update"} {
		t.Run(given, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				lines := make(chan string, 100)
				o := throttle.Options{Registerer: prometheus.NewRegistry(), Logger: funcr.New(func(_, line string) { lines <- line }, funcr.Options{})}
				if given == "to New" {
					o.Upstreams = limits
				}
				th, err := throttle.New(o)
				if err != nil {
					t.Fatal(err)
				}
				q := wrappers.Queue(th, "images", workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]()))
				defer q.ShutDown()
				for minute := range 20 {
					if minute == 10 && given == "to Update" {
						if err := th.Update(throttle.Options{Upstreams: limits}); err != nil {
							t.Fatal(err)
						}
					}
					q.Add("a")
					key, _ := q.Get()
					q.Report(key, th.Do(wrappers.ItemContext(t.Context(), q, key), "quay.io", func(context.Context) error { return nil }))
					q.Done(key)
					time.Sleep(time.Minute)
				}
				if len(lines) != 1 {
					t.Fatalf("got %d lines, want one", len(lines))
				}
				if line := <-lines; !strings.Contains(line, `"name"="quay.io/org" "nearest"="quay.io"`) {
					t.Errorf("got %s", line)
				}
			})
		})
	}
}
