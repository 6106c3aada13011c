package wrappers_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// The tests in this file check that the status and the metrics say what is so.

func TestAReconcileThatHangsAfterARefusalShowsInAGauge(t *testing.T) {
	each(t, everyKind, throttle.Options{}, func(t *testing.T, r *rig) {
		r.start("c", 2, func(context.Context, string) error {
			if len(r.ran("k")) == 1 {
				return errRefused
			}
			time.Sleep(15 * time.Minute)
			return nil
		}).add("k")
		pass(10 * time.Minute)
		hung := r.now() - r.ran("k")[1].at
		between(t, "seconds", metric(r.registry, "longest_running_seconds", "c"), hung.Seconds()-1, hung.Seconds()+1)
		pass(10 * time.Minute)
		equal(t, "seconds once it has ended", metric(r.registry, "longest_running_seconds", "c"), 0)
	})
}

func TestANetworkErrorInsideDoSaysNothingOfTheLimit(t *testing.T) {
	const outage = 5 * time.Second
	eachWith(t, viaTransport, controllers, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("", 0))
		var dials atomic.Int32
		s.transport = wrappers.Transport(s.Throttle, roundTripper(func(req *http.Request) (*http.Response, error) {
			if s.now() < outage {
				return s.RoundTrip(req)
			}
			dials.Add(1)
			return nil, errors.New("dial tcp 192.0.2.1:443: connect: connection refused")
		}))
		s.start("c", 2, func(ctx context.Context, key string) error {
			return s.Do(ctx, apiHost, func(ctx context.Context) error { return s.call(ctx, key) })
		}).add(keys("k", 20)...)
		pass(outage - time.Second)
		equal(t, "state in the outage", s.status().State, throttle.Open)
		pass(time.Minute)
		equal(t, "whether a probe met the network error", dials.Load() > 0, true)
		equal(t, "state after it", s.status().State, throttle.Open)
	})
}

func TestDoAndTransportAgreeOnAHostsName(t *testing.T) {
	for _, host := range []string{"registry-1.docker.io", "index.docker.io", "Quay.io:443"} {
		t.Run(host, func(t *testing.T) {
			once(t, throttle.Options{}, func(t *testing.T, r *rig) {
				for _, g := range []guard{viaDo, viaTransport} {
					s := r.service(g)
					s.follow(refusing("", 0))
					_ = s.callHost(t.Context(), "k", host)
					pass(time.Minute)
				}
				var refusals []uint64
				for _, u := range r.Status().Upstreams {
					if u.Refusals > 0 {
						refusals = append(refusals, u.Refusals)
					}
				}
				equal(t, "refusals of each upstream", fmt.Sprint(refusals), "[2]")
			})
		})
	}
}

func TestASpentQuotaIsVisible(t *testing.T) {
	eachWith(t, viaTransport, everyKind, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(spentQuota("", time.Now().Add(50*time.Minute)))
		s.start("c", 1, s.call).add(keys("k", 20)...)
		pass(10 * time.Minute)
		equal(t, "done while it is spent", len(s.done("k")), 1)
		between(t, "refusals", s.refusals("k"), 0, 10)
		equal(t, "whether the state is a hold", slices.Contains([]throttle.State{"", throttle.Healthy}, s.status().State), false)
		equal(t, "whether a line names the host", s.logged(apiHost) > 0, true)
		equal(t, "whether a series does", s.seriesWith(apiHost) > 0, true)
		pass(50 * time.Minute)
		equal(t, "done after the reset", len(s.done("k")), 20)
	})
}
