package wrappers_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// flagged returns the options that a command line gives. Each word is a flag without its "--throttle-".
func flagged(line string) (o throttle.Options) {
	fs := flag.NewFlagSet("operator", flag.PanicOnError)
	o.BindFlags(fs)
	for word := range strings.FieldsSeq(line) {
		must(0, fs.Parse([]string{"--throttle-" + word}))
	}
	return o
}

// callHost is work of one GET, to the host that its key begins with.
func (r *rig) callHost(ctx context.Context, key string) error { return r.get(ctx, hostOf(key), key) }

func hostOf(key string) string { return key[:strings.IndexByte(key, '/')] }

// lastsAbout checks that the keys with a prefix all succeeded at their first run, and that the last ended within 5% of a time.
func (r *rig) lastsAbout(t *testing.T, prefix string, want time.Duration) {
	t.Helper()
	var end time.Duration
	for _, x := range r.ran(prefix) {
		end = max(end, x.at+x.took)
	}
	between(t, "end of the keys "+prefix, end, want*95/100, want*105/100)
	equal(t, "keys that are not done", r.left(prefix), 0)
	equal(t, "failed runs", len(where(r.ran(prefix), run.failed)), 0)
}

func TestEachHostThatAPatternMatchesGetsALimitOfItsOwn(t *testing.T) {
	each(t, append(everyGuard, setup{onQueue, viaTransport}), flagged("upstream=*.cloud.example:qps=5"), func(t *testing.T, r *rig) {
		var opts []wrappers.Option[string]
		if r.guard == unguarded {
			opts = append(opts, wrappers.WithUpstreamOf(hostOf))
		}
		hosts := []string{"eu.cloud.example/", "ec2.us.cloud.example/"}
		r.start("a", 10, r.callHost, opts...).add(keys(100, hosts...)...)
		pass(time.Minute)
		for _, host := range hosts {
			r.lastsAbout(t, host, 20*time.Second)
			shortest, _ := gaps(r.reached(host))
			equal(t, "shortest gap at "+host, shortest, 200*time.Millisecond)
		}
	})
}

func TestTheMostSpecificUpstreamEntryWins(t *testing.T) {
	o := flagged("upstream=*:qps=1 upstream=*.cloud.example:qps=2;*.eu.cloud.example:qps=4 upstream=S3.eu.cloud.example:qps=5")
	cases(t, map[string]time.Duration{
		"quay.io": time.Second, "localhost:5000": time.Second, "cloud.example": time.Second, "a.cloud.example.org": time.Second,
		"eu.cloud.example": time.Second / 2, "us.cloud.example:8443": time.Second / 2,
		"ec2.eu.cloud.example": time.Second / 4, "s3.eu.cloud.example": time.Second / 5,
	}, func(t *testing.T, want time.Duration) {
		host := t.Name()[strings.IndexByte(t.Name(), '/')+1:]
		once(t, o, func(t *testing.T, r *rig) {
			r.start("a", 4, r.callHost).add(keys(10, host+"/")...)
			r.finishes(t, "", 10*want)
			shortest, _ := gaps(r.reached(""))
			equal(t, "shortest gap", shortest, want)
		})
	})
}

func TestAStarLeavesAloneTheReconcilesThatCallNoHost(t *testing.T) {
	once(t, flagged("upstream=*:qps=1"), func(t *testing.T, r *rig) {
		r.start("a", 10, takes(time.Second)).add(keys(20, "k")...)
		r.finishes(t, "", 2*time.Second)
	})
}

// halfSecondCalls makes each request take 500ms, and returns the most that were in flight since it was last asked.
func (r *rig) halfSecondCalls() (_ work, most func() int) {
	var mu sync.Mutex
	var now, peak int
	count := func(change int) {
		mu.Lock()
		defer mu.Unlock()
		now += change
		peak = max(peak, now)
	}
	slow := func() {
		count(1)
		time.Sleep(500 * time.Millisecond)
		count(-1)
	}
	client := &http.Client{Transport: wrappers.Transport(r.Throttle, roundTripper(func(req *http.Request) (*http.Response, error) {
		slow()
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody, Request: req}, nil
	}))}
	w := func(ctx context.Context, key string) error {
		if r.guard == viaDo {
			return r.Do(ctx, apiHost, func(context.Context) error { slow(); return nil })
		}
		return fetch(client, request(ctx, http.MethodGet, apiHost, key))
	}
	return w, func() int {
		mu.Lock()
		defer mu.Unlock()
		defer func() { peak = 0 }()
		return peak
	}
}

func TestMaxInFlightCapsTheRequestsAtOnce(t *testing.T) {
	each(t, everyGuarded, flagged("upstream=api.test:max-in-flight=10"), func(t *testing.T, r *rig) {
		w, most := r.halfSecondCalls()
		r.start("a", 50, w).add(keys(1000, "k")...)
		pass(5 * time.Minute)
		r.lastsAbout(t, "", 50*time.Second)
		equal(t, "most in flight", most(), 10)
	})
}

func TestUpdateMovesMaxInFlightBothWays(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		w, most := r.halfSecondCalls()
		r.start("a", 20, w).add(keys(1000, "k")...)
		pass(100 * time.Millisecond)
		for _, limit := range []int{2, 10, 5, 0} {
			must(0, r.Update(flagged(fmt.Sprint("upstream=api.test:max-in-flight=", limit))))
			pass(time.Second) // the requests that were in flight end
			most()
			pass(5 * time.Second)
			equal(t, "most in flight", most(), cmp.Or(limit, 20))
		}
		r.finishes(t, "", time.Minute)
	})
}

func TestTenantQPSLimitsEachTenantAlone(t *testing.T) {
	each(t, guarded, flagged("upstream=api.test:tenant-qps=2"), func(t *testing.T, r *rig) {
		r.start("a", 4, r.call).add(append(keys(80, "big/"), keys(40, "small/")...)...)
		pass(time.Minute)
		r.lastsAbout(t, "big/", 40*time.Second)
		equal(t, "calls of the small tenant in the first 25s", len(during(r.reached("small/"), 0, 25*time.Second)), 40)
		for _, tenant := range []string{"big/", "small/"} {
			shortest, _ := gaps(r.reached(tenant))
			equal(t, "shortest gap of "+tenant, shortest, 500*time.Millisecond)
		}
	})
}

func TestUpdateChangesPatternsAndTenantQPS(t *testing.T) {
	once(t, flagged("upstream=*:qps=1"), func(t *testing.T, r *rig) {
		r.start("a", 4, r.call).add(keys(500, "a/", "b/")...)
		for _, step := range []struct {
			flags     string
			perSecond int
		}{
			{"upstream=*:qps=1", 1}, {"upstream=*:qps=1;*.test:qps=5", 5},
			{"upstream=api.test:tenant-qps=1", 2}, {"upstream=api.test:tenant-qps=4", 8}, {"", 40},
		} {
			must(0, r.Update(flagged(step.flags)))
			pass(12 * time.Second)
			calls := during(r.reached(""), r.now()-10*time.Second, r.now())
			between(t, "calls in 10s with "+step.flags, len(calls), 10*step.perSecond-2, 10*step.perSecond+2)
		}
		r.finishes(t, "", 2*time.Minute)
	})
}

func TestReserveLeavesAShareOfTheQuotaUnspent(t *testing.T) {
	each(t, []setup{{onController, viaTransport}, {onQueue, viaTransport}}, flagged("upstream=api.test:reserve=20%"), func(t *testing.T, r *rig) {
		r.follow(quota("core", 500, time.Hour))
		r.start("a", 10, r.call).add(keys(700, "k")...)
		pass(time.Hour - time.Second)
		left := 500 - len(r.reached(""))
		// The ten requests in flight are not in the count that the last answer gave.
		between(t, "left at the end of the hour", left, 85, 105)
		between(t, "quota_remaining", int(metric(r.registry, "quota_remaining", apiHost)), left, left+10)
		r.finishes(t, "", 2*time.Hour)
		equal(t, "refusals", len(r.refused("")), 0)
		equal(t, "failed runs", len(where(r.ran(""), run.failed)), 0)
	})
}

func TestUpdateReleasesTheReserve(t *testing.T) {
	once(t, flagged("upstream=api.test:reserve=50%"), func(t *testing.T, r *rig) {
		r.follow(quota("core", 100, time.Hour))
		r.start("a", 1, r.call).add(keys(200, "k")...)
		pass(20 * time.Minute)
		between(t, "spent with half in reserve", len(r.reached("")), 48, 52)
		must(0, r.Update(flagged("upstream=api.test:reserve=10%")))
		pass(39 * time.Minute)
		between(t, "spent with a tenth in reserve", len(r.reached("")), 88, 92)
	})
}

func TestQuotaRemainingIsTheLowestOfAnyTenantAndAbsentWithNoQuota(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(quota("core", 100, time.Hour).under("a/", quota("core", 50, time.Hour)).on(apiHost))
		r.start("a", 1, r.call).add(keys(10, "a/", "b/", "other/")...)
		r.finishes(t, "", time.Minute)
		var series []string
		for _, family := range must(r.registry.Gather()) {
			for _, m := range family.GetMetric() {
				if family.GetName() == "reconcile_throttle_quota_remaining" {
					series = append(series, fmt.Sprint(only(t, m.GetLabel()).GetValue(), "=", m.GetGauge().GetValue()))
				}
			}
		}
		equal(t, "series", only(t, series), "api.test=40")
	})
}

func TestCallsWithoutAReconcilesContextAreCounted(t *testing.T) {
	each(t, everyGuarded, defaults, func(t *testing.T, r *rig) {
		r.start("a", 2, func(ctx context.Context, key string) error {
			if strings.HasPrefix(key, "other") {
				ctx = context.Background()
			}
			return r.call(ctx, key)
		}).add(keys(3, "k", "other")...)
		r.finishes(t, "", time.Second)
		equal(t, "with a context", metric(r.registry, "calls_without_context_total", apiHost), 0)
		equal(t, "without", metric(r.registry, "calls_without_context_total", otherHost), 3)
	})
}

// wantStarts checks the seconds at which a key started. Reconciler adds jitter to its waits, so it may be later, but never sooner.
func (r *rig) wantStarts(t *testing.T, key string, seconds ...int) {
	t.Helper()
	runs := r.ran(key)
	ok := len(runs) == len(seconds)
	for i := 0; ok && i < len(runs); i++ {
		want, got := time.Duration(seconds[i])*time.Second, runs[i].at.Round(time.Millisecond)
		ok = got == want || r.wrapper == onReconciler && got > want && got < want*5/4
	}
	if !ok {
		t.Errorf("%s started at %s, want %v seconds", key, starts(runs), seconds)
	}
}

func TestMinIntervalDelaysNoFirstRunAndLosesNoLastEvent(t *testing.T) {
	each(t, everyWrapper, flagged("min-interval=10s"), func(t *testing.T, r *rig) {
		l := r.start("a", 1, takes(0))
		l.trickle(time.Second, slices.Repeat([]string{"busy"}, 25)...)
		l.add("new")
		pass(75 * time.Second)
		l.add("busy")
		pass(time.Minute)
		r.wantStarts(t, "busy", 0, 10, 20, 30, 100)
		r.wantStarts(t, "new", 25)
		equal(t, "error lines", r.errorLines(), 0)
	})
}

func TestMinIntervalHoldsForErrorsAndRequeuesToo(t *testing.T) {
	each(t, controllers, flagged("min-interval=10s"), func(t *testing.T, r *rig) {
		r.requeueAfter = time.Second
		r.start("a", 1, script(errOrdinary, errOrdinary)).add("k")
		pass(39 * time.Second)
		r.wantStarts(t, "k", 0, 10, 20, 30)
	})
}

func TestErrorBackoffDoublesAndStartsAgainAfterASuccess(t *testing.T) {
	each(t, everyWrapper, flagged("error-backoff=30s"), func(t *testing.T, r *rig) {
		l := r.start("a", 1, script(errOrdinary, errOrdinary, errOrdinary, nil, errOrdinary))
		l.trickle(300*time.Second, "k", "k")
		if r.wantStarts(t, "k", 0, 30, 90, 210, 300, 330); r.wrapper == onReconciler {
			between(t, "the delay after a success", r.ran("")[5].at-r.ran("")[4].at, 30*time.Second, 40*time.Second)
		}
		equal(t, "error lines", r.errorLines(), 4)
	})
}

func TestErrorBackoffDelaysNeitherARefusalNorAnEvent(t *testing.T) {
	each(t, queues, flagged("error-backoff=10m"), func(t *testing.T, r *rig) {
		r.start("a", 1, script(refusedFor(2*time.Second))).add("refused")
		r.finishes(t, "refused", 5*time.Second)
		r.start("b", 1, script(errOrdinary)).trickle(time.Second, "mended", "mended")
		r.wantStarts(t, "mended", 5, 6)
	})
}

func TestMinIntervalAndErrorBackoffForOneController(t *testing.T) {
	o := flagged("min-interval=2s error-backoff=4s controller=slow:min-interval=20s,error-backoff=40s")
	each(t, everyWrapper, o, func(t *testing.T, r *rig) {
		for _, name := range []string{"slow", "usual"} {
			r.start(name, 1, script(errOrdinary)).add(name + " error")
			r.start(name, 1, takes(0)).trickle(0, name+" event", name+" event")
		}
		pass(time.Minute)
		r.wantStarts(t, "slow event", 0, 20)
		r.wantStarts(t, "slow error", 0, 40)
		r.wantStarts(t, "usual event", 0, 2)
		r.wantStarts(t, "usual error", 0, 4)
	})
}

func TestUpdateChangesMinIntervalForAKeyThatWaits(t *testing.T) {
	for flags, start := range map[string]int{"min-interval=20s": 20, "min-interval=90s": 90, "min-interval=0": 5} {
		each(t, queues, flagged("min-interval=1m"), func(t *testing.T, r *rig) {
			r.start("a", 1, takes(0)).trickle(2500*time.Millisecond, "k", "k")
			must(0, r.Update(flagged(flags)))
			pass(2 * time.Minute)
			r.wantStarts(t, "k", 0, start)
		})
	}
}

func TestUpdateChangesErrorBackoffForTheNextError(t *testing.T) {
	each(t, everyWrapper, defaults, func(t *testing.T, r *rig) {
		l := r.start("a", 1, script(errOrdinary, nil, errOrdinary, nil, errOrdinary))
		for _, flags := range []string{"error-backoff=30s", "error-backoff=10s"} {
			must(0, r.Update(flagged(flags)))
			l.trickle(time.Minute, "k")
		}
		r.wantStarts(t, "k", 0, 30, 60, 70)
		must(0, r.Update(defaults))
		l.add("off")
		r.finishes(t, "off", 10*time.Millisecond)
	})
}

func TestAReadIsNotParkedForEverBehindItsTenantsWrites(t *testing.T) {
	o := throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{apiHost: {TenantQPS: 0.5}}}
	once(t, o, func(t *testing.T, r *rig) {
		l := r.start("c", 4, func(ctx context.Context, key string) error {
			if strings.HasPrefix(key, "ns/write") {
				return steps(2, func(ctx context.Context, path string) error { return r.send(request(ctx, "PUT", apiHost, path)) })(ctx, key)
			}
			return r.call(ctx, key)
		})
		l.trickle(10*time.Second, "ns/read", "ns/write")
		l.trickle(time.Second, "ns/write", "ns/read")
		r.finishes(t, "ns/", 24*time.Hour)
	})
}

func TestLimitsForTwoSpellingsOfOneHostBothHold(t *testing.T) {
	limits := map[string]throttle.UpstreamOptions{apiHost: {QPS: 1000}, apiHost + ":443": {MaxInFlight: 1}}
	once(t, throttle.Options{Upstreams: limits}, func(t *testing.T, r *rig) {
		r.start("c", 10, r.call).add(keys(10, "k")...)
		r.finishes(t, "k", time.Minute)
		shortest, _ := gaps(r.reached("k"))
		between(t, "gap between calls", shortest, 50*time.Millisecond, time.Second)
	})
}
