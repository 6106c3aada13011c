package released

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	"k8s.io/client-go/util/workqueue"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/imagecache"
)

func TestMain(m *testing.M) {
	ctrllog.SetLogger(logr.Discard())
	goleak.VerifyTestMain(m)
}

// series has one series of each metric, with its type and all of its labels.
var series = []string{
	`GAUGE reconcile_throttle_running_items{controller="pods"}`,
	`GAUGE reconcile_throttle_waiting_items{controller="pods"}`,
	`GAUGE reconcile_throttle_backing_off_items{controller="pods"}`,
	`GAUGE reconcile_throttle_oldest_waiting_seconds{controller="pods"}`,
	`HISTOGRAM reconcile_throttle_wait_seconds{controller="pods",reason="pause"}`,
	`COUNTER reconcile_throttle_refusals_total{upstream="quay.io"}`,
	`GAUGE reconcile_throttle_breaker_open{upstream="quay.io"}`,
	`COUNTER reconcile_throttle_breaker_trips_total{upstream="quay.io"}`,
	`GAUGE reconcile_throttle_allowed_qps{upstream="quay.io"}`,
	`COUNTER reconcile_throttle_cache_lookups_total{cache="releases",result="hit"}`,
	`COUNTER reconcile_throttle_cache_lookups_total{cache="releases",result="miss"}`,
	`COUNTER reconcile_throttle_cache_lookups_total{cache="releases",result="stale"}`,
	`COUNTER reconcile_throttle_cache_lookups_total{cache="releases",result="error"}`,
}

func TestMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewRegistry()
		th, err := throttle.New(throttle.Options{
			Registerer: registry,
			Pause:      time.Second,
			Upstreams:  map[string]throttle.UpstreamOptions{"quay.io": {QPS: 5}},
		})
		if err != nil {
			t.Fatal(err)
		}

		// The second key waits for the pause.
		queue := wrappers.Queue(th, "pods", workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]()))
		defer queue.ShutDown()
		queue.Add("a")
		queue.Add("b")
		for range 2 {
			key, _ := queue.Get()
			queue.Report(key, nil)
			queue.Done(key)
		}
		_ = th.Do(t.Context(), "quay.io", func(context.Context) error { return errors.New("429 Too Many Requests") })
		cache := imagecache.New(th, "releases", func(context.Context, string, []byte) (string, error) { return "", nil })
		defer cache.Close()

		got := scrape(t, registry)
		for _, want := range series {
			if !slices.Contains(got, want) {
				t.Errorf("there is no %s", want)
			}
		}
		if t.Failed() {
			t.Logf("the series are:\n%s", strings.Join(got, "\n"))
		}
	})
}

func scrape(t *testing.T, registry *prometheus.Registry) (all []string) {
	t.Helper()
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			var labels []string
			for _, label := range metric.GetLabel() {
				labels = append(labels, fmt.Sprintf("%s=%q", label.GetName(), label.GetValue()))
			}
			all = append(all, fmt.Sprintf("%s %s{%s}", family.GetType(), family.GetName(), strings.Join(labels, ",")))
		}
	}
	return all
}
