package released

import (
	"context"
	"errors"
	"fmt"
	"net/http"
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
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/httpcache"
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
	`COUNTER reconcile_throttle_http_cache_requests_total{result="hit"}`,
	`COUNTER reconcile_throttle_http_cache_requests_total{result="shared"}`,
	`COUNTER reconcile_throttle_http_cache_requests_total{result="revalidated"}`,
	`COUNTER reconcile_throttle_http_cache_requests_total{result="miss"}`,
	`COUNTER reconcile_throttle_http_cache_requests_total{result="bypass"}`,
	`GAUGE reconcile_throttle_longest_running_seconds{controller="pods"}`,
	`GAUGE reconcile_throttle_live_contexts{controller="pods"}`,
	`GAUGE reconcile_throttle_backing_off_tenants{upstream="quay.io"}`,
	`GAUGE reconcile_throttle_quota_spent{upstream="api.test"}`,
	`GAUGE reconcile_throttle_quota_remaining{upstream="api.test"}`,
	`COUNTER reconcile_throttle_calls_without_context_total{upstream="quay.io"}`,
	`COUNTER reconcile_throttle_observed_holds_total{controller="pods",reason="pause"}`,
}

// quotaServer answers from memory, and announces a quota.
type quotaServer struct{}

func (quotaServer) RoundTrip(req *http.Request) (*http.Response, error) {
	header := http.Header{"X-Ratelimit-Limit": {"100"}, "X-Ratelimit-Remaining": {"99"}, "X-Ratelimit-Reset": {"60"}}
	return &http.Response{StatusCode: http.StatusOK, Header: header, Body: http.NoBody, Request: req}, nil
}

func TestMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewRegistry()
		o := throttle.Options{
			Registerer: registry,
			Pause:      time.Second,
			Upstreams:  map[string]throttle.UpstreamOptions{"quay.io": {QPS: 5}},
		}
		th, err := throttle.New(o)
		if err != nil {
			t.Fatal(err)
		}

		// The second run waits for the pause, and the third would have.
		queue := wrappers.Queue(th, "pods", workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]()))
		defer queue.ShutDown()
		for _, observe := range []bool{false, false, true} {
			o.Observe = observe
			if err := th.Update(o); err != nil {
				t.Fatal(err)
			}
			queue.Add("a")
			key, _ := queue.Get()
			queue.Report(key, nil)
			queue.Done(key)
		}
		resp, err := (&http.Client{Transport: wrappers.Transport(th, quotaServer{})}).Get("https://api.test")
		if err != nil || resp.Body.Close() != nil {
			t.Fatal("the request failed: ", err)
		}
		_ = th.Do(t.Context(), "quay.io", func(context.Context) error { return errors.New("429 Too Many Requests") })
		cache := imagecache.New(th, "releases", func(context.Context, string, []byte) (string, error) { return "", nil })
		defer cache.Close()
		defer httpcache.New(th, quotaServer{}).Close()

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
