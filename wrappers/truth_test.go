package wrappers_test

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// The tests in this file check that what the engineer on call is told is true.

var loggedRate = regexp.MustCompile(`(?i)qps"=([\d.]+)`)

func TestEveryRateThatIsShownWasMeasured(t *testing.T) {
	for _, limit := range []float64{0.2, 2, 4} {
		once(t, defaults, func(t *testing.T, r *rig) {
			r.follow(bucket(limit, 10))
			r.start("c", 10, steps(2, r.call)).add(keys(int(limit*300), "k")...)
			shown := 0
			for ; r.left("k") > 0; pass(time.Second) {
				if qps := r.upstream(apiHost).QPS; qps > 0 {
					shown++
					between(t, "rate in the status", qps, limit*0.7, limit*1.3)
				}
			}
			between(t, "seconds for which it showed one", shown, 300, 900)
			logged := loggedRate.FindAllStringSubmatch(strings.Join(r.lines, "\n"), -1)
			for _, match := range logged {
				between(t, "rate in the log", must(strconv.ParseFloat(match[1], 64)), limit*0.7, limit*1.3)
			}
			between(t, "rates in the log", len(logged), 1, 20)
		})
	}
}

func TestObservingSuggestsTheTrueLimit(t *testing.T) {
	type fleet struct {
		keys, workers int
		work          func(*rig) work
		poll          time.Duration
	}
	plain := func(r *rig) work { return r.call }
	cases(t, map[string]fleet{
		"a backlog":             {1000, 20, plain, 0},
		"three calls each":      {1000, 20, func(r *rig) work { return steps(3, r.call) }, 0},
		"a client that retries": {1000, 100, func(r *rig) work { return steps(2, retrying(r.call)) }, 0},
		"pollers":               {300, 10, plain, 3 * time.Second},
	}, func(t *testing.T, c fleet) {
		for _, limit := range []float64{0.2, 4, 50} {
			once(t, flagged("observe"), func(t *testing.T, r *rig) {
				r.follow(bucket(limit, max(5, 2*limit)))
				r.requeueAfter = c.poll
				r.start("c", c.workers, c.work(r)).add(keys(c.keys, "k")...)
				pass(10 * time.Minute)
				r.stop()
				u := r.upstream(apiHost)
				between(t, "served rate", u.ServedQPS, limit*0.8, limit*1.2)
				equal(t, "limit in the flag", flagged(strings.TrimPrefix(u.SuggestedFlag, "--throttle-")).Upstreams[apiHost].QPS, u.ServedQPS)
				share := float64(len(r.refused(""))) / float64(len(r.reached("")))
				between(t, "share refused", u.RefusedShare, share*0.95, share*1.05)
				equal(t, "calls_total", int(metric(r.registry, "calls_total", apiHost)), len(r.reached("")))
				equal(t, "it is not called healthy", u.State != throttle.Healthy, true)
				between(t, "lines with the flag", r.logged("--throttle-upstream=api.test:qps="), 1, 2)
			})
		}
	})
}

func TestAnOutageSuggestsNoLimit(t *testing.T) {
	once(t, flagged("observe"), func(t *testing.T, r *rig) {
		r.follow(outage.until(2 * time.Minute))
		r.start("c", 10, r.call).add(keys(100, "k")...)
		pass(time.Hour - time.Second)
		equal(t, "flag", r.upstream(apiHost).SuggestedFlag, "")
		equal(t, "state", r.upstream(apiHost).State, throttle.Healthy)
	})
}

func TestOnlyUpstreamsThatWereCalledAreListed(t *testing.T) {
	once(t, flagged("upstream=quay.io:qps=1"), func(t *testing.T, r *rig) {
		r.start("c", 1, r.call).add("k")
		pass(time.Second)
		equal(t, "upstream", only(t, r.Status().Upstreams).Name, apiHost)
	})
}

func TestWorkersThatSleepInTheirClientsRetriesWaitForTheUpstream(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(outage)
		r.start("c", 2, retrying(r.call)).add(keys(20, "k")...)
		for pass(time.Second / 2); r.now() < time.Minute && !t.Failed(); pass(time.Second) {
			c := only(t, r.Status().Controllers)
			equal(t, "reason", c.Reason+" "+c.Upstream, "upstream "+apiHost)
		}
	})
}

func TestABreakerThatNothingWaitsForCloses(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(outage.until(3 * time.Hour))
		for r.now() < 3*time.Hour {
			_ = r.call(t.Context(), fmt.Sprint(r.now()))
			pass(10 * time.Second)
		}
		equal(t, "state in the outage", r.upstream(apiHost).State, throttle.Open)
		pass(time.Minute)
		equal(t, "breaker_open a minute after the last call", metric(r.registry, "breaker_open", apiHost), 0)
	})
}

func TestARefusalIsCountedOnceAgainstWhoRefused(t *testing.T) {
	refusals := func(r *rig) (all string) {
		for _, u := range r.Status().Upstreams {
			if u.Refusals > 0 {
				all += fmt.Sprint(u.Name, "=", u.Refusals)
			}
		}
		return all
	}
	for _, opts := range [][]wrappers.Option[string]{nil, {byHost}} {
		once(t, defaults, func(t *testing.T, r *rig) {
			r.start("c", 1, script(apierrors.NewTooManyRequests("Too many requests", 0)), opts...).add("k")
			r.finishes(t, "k", time.Second)
			equal(t, "refusals", refusals(r), "kubernetes=1")
		})
		once(t, defaults, func(t *testing.T, r *rig) {
			r.follow(bucket(2, 5))
			r.start("c", 4, func(_ context.Context, key string) error { return r.call(context.Background(), key) }, opts...).add(keys(100, "k")...)
			r.finishes(t, "k", time.Minute)
			equal(t, "refusals", refusals(r), fmt.Sprint(apiHost, "=", len(r.refused(""))))
			equal(t, "calls", int(r.upstream(apiHost).Calls), len(r.reached("")))
		})
	}
}

func TestBadKeysBesideHealthyPollersWriteFewLines(t *testing.T) {
	for _, every := range []time.Duration{5 * time.Minute, time.Hour} {
		each(t, []setup{{onQueue, viaTransport}}, defaults, func(t *testing.T, r *rig) {
			r.follow(refusing("bad", 0))
			l := r.start("c", 4, r.call)
			l.add(keys(20, "bad")...)
			for r.now() < 7*24*time.Hour {
				l.add(keys(50, "k")...)
				pass(every)
			}
			between(t, "changes of state", r.logged(`"state"=`), 0, 12)
			between(t, "lines, with one for each bad key", r.logged(""), 1, 40)
		})
	}
}

func TestAnUpstreamIsHealthyAgainWhileADeclaredLimitSetsThePace(t *testing.T) {
	each(t, everyGuard, flagged("upstream=api.test:qps=5;default:qps=5"), func(t *testing.T, r *rig) {
		r.follow(outage.until(40 * time.Second))
		r.start("c", 4, r.call).add(keys(2000, "k")...)
		pass(70 * time.Second)
		u := r.upstream(r.api())
		equal(t, "state and rate", fmt.Sprint(u.State, " ", u.QPS), "healthy 5")
	})
}
