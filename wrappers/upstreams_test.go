package wrappers_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// The tests in this file are about who waits for which upstream.

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// registry is every host. bad.test refuses until a set time.
type registry struct {
	r          *rig
	until      time.Duration
	retryAfter string
	transport  http.RoundTripper
	requests   atomic.Int32 // to bad.test
}

func (r *rig) registry429(until time.Duration, retryAfter string) *registry {
	g := &registry{r: r, until: until, retryAfter: retryAfter}
	g.transport = wrappers.Transport(r.Throttle, roundTripper(func(req *http.Request) (*http.Response, error) {
		resp := &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}
		if req.URL.Host == "bad.test" {
			if g.requests.Add(1); r.now() < g.until {
				resp.StatusCode, resp.Header = http.StatusTooManyRequests, http.Header{"Retry-After": {g.retryAfter}}
			}
		}
		time.Sleep(10 * time.Millisecond)
		return resp, nil
	}))
	return g
}

// get flattens its errors, as registry clients do.
func (g *registry) get(ctx context.Context, host string) error {
	resp, err := g.transport.RoundTrip(must(http.NewRequestWithContext(ctx, http.MethodGet, "https://"+host+"/v2/", nil)))
	if err != nil {
		return fmt.Errorf("pinging: %v", err)
	}
	if resp.StatusCode != http.StatusOK {
		return errRefused
	}
	return nil
}

// byKey sends the keys that start with "bad" to bad.test.
func (g *registry) byKey(ctx context.Context, key string) error {
	if strings.HasPrefix(key, "bad") {
		return g.get(ctx, "bad.test")
	}
	return g.get(ctx, "good.test")
}

func withoutContext(w work) work {
	return func(_ context.Context, key string) error { return w(context.Background(), key) }
}

func TestARefusalHoldsOnlyThatUpstreamsKeys(t *testing.T) {
	for name, shape := range map[string]func(work) work{"with a context": func(w work) work { return w }, "with none": withoutContext} {
		t.Run(name, func(t *testing.T) {
			each(t, everyKind, throttle.Options{MaxConcurrent: 2}, func(t *testing.T, r *rig) {
				g := r.registry429(time.Minute, "60")
				l := r.start("c", 2, shape(g.byKey))
				l.add(append(keys("bad", 50), keys("good", 100)...)...)
				pass(560 * time.Millisecond)
				equal(t, "good keys done at full speed", len(r.done("good")), 100)
				pass(59*time.Second - 40*time.Millisecond)
				between(t, "requests to the refusing host", int(g.requests.Load()), 2, 5)
				between(t, "runs of its keys, which are not polled", len(r.ran("bad")), 50, 53)
				equal(t, "slots that they hold", r.Status().Running, 0)
				between(t, "keys that wait for it, and any that ran beside a refusal with no context", r.upstream("bad.test").Waiting, 50, 53)

				pass(2 * time.Minute)
				equal(t, "bad keys done", len(r.done("bad")), 50)
				equal(t, "each 429 is counted once", int(r.upstream("bad.test").Refusals), int(g.requests.Load())-50)
				equal(t, "and not against the controller", r.upstream("default").Refusals, 0)
				equal(t, "error lines", r.logged(`"error"=`), 0)
			})
		})
	}
}

func TestWaitingKeysComeBackInPriorityAndThenArrivalOrder(t *testing.T) {
	each(t, []kind{onController, onPriorityQueue}, throttle.Options{}, func(t *testing.T, r *rig) {
		g := r.registry429(time.Minute, "60")
		_ = g.get(t.Context(), "bad.test")
		l := r.start("c", 1, g.byKey)
		want := slices.Concat(keys("bad-high", 10), keys("bad-plain", 10), keys("bad-low", 10))
		for i := range 10 {
			l.addAt(-1, want[20+i])
			l.addAt(0, want[10+i])
			l.addAt(1, want[i])
			pass(time.Second)
		}
		pass(3 * time.Minute)
		equal(t, "order", fmt.Sprint(r.done("")), fmt.Sprint(want))
	})
}

func TestASwallowedRefusalStillBringsTheKeyBack(t *testing.T) {
	for name, call := range map[string]func(context.Context, *rig, *registry) (upstream string){
		"Transport": func(ctx context.Context, _ *rig, g *registry) string {
			_ = g.get(ctx, "bad.test")
			return "bad.test"
		},
		"Do": func(ctx context.Context, r *rig, _ *registry) string {
			_ = r.Do(ctx, "aws", func(ctx context.Context) error { return r.failsUntil(time.Second, refusedFor(time.Minute))(ctx, "") })
			return "aws"
		},
		"Note": func(ctx context.Context, r *rig, _ *registry) string {
			throttle.Note(ctx, r.failsUntil(time.Second, refusedFor(time.Minute))(ctx, ""))
			return "default"
		},
		"Note, after a request with no context": func(ctx context.Context, _ *rig, g *registry) string {
			throttle.Note(ctx, g.get(context.Background(), "bad.test"))
			return "bad.test"
		},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, controllers, throttle.Options{}, func(t *testing.T, r *rig) {
				g, upstream := r.registry429(time.Second, "60"), make(chan string, 10)
				r.start("c", 1, func(ctx context.Context, _ string) error { upstream <- call(ctx, r, g); return nil }).add("k")
				pass(time.Second)
				equal(t, "keys that wait for the upstream", r.upstream(<-upstream).Waiting, 1)
				pass(time.Hour)
				equal(t, "runs", len(r.ran("k")), 2)
				between(t, "time of the retry", r.ran("k")[1].at, time.Minute, 62*time.Second)
			})
		})
	}
}

func TestNoteIgnoresWhatIsNotARefusalInAReconcile(t *testing.T) {
	equal(t, "outside a reconcile", throttle.Note(t.Context(), errRefused), false)
	once(t, throttle.Options{}, func(t *testing.T, r *rig) {
		r.start("c", 1, func(ctx context.Context, _ string) error {
			equal(t, "an ordinary error", throttle.Note(ctx, errOrdinary), false)
			equal(t, "nil", throttle.Note(ctx, nil), false)
			return nil
		}).add("k")
		pass(time.Hour)
		equal(t, "runs", len(r.ran("k")), 1)
	})
}

func TestAnyOtherRefusalHoldsTheController(t *testing.T) {
	o := throttle.Options{Controllers: map[string]throttle.ControllerOptions{"elsewhere": {Upstream: "aws"}}}
	each(t, everyKind, o, func(t *testing.T, r *rig) {
		loops := map[string]*loop{
			"never-refused": r.start("never-refused", 1, takes(0)),
			"same":          r.start("same", 1, script(errRefused)),
			"elsewhere":     r.start("elsewhere", 1, script(errRefused)),
		}
		for _, l := range loops {
			l.add("warm")
		}
		pass(5 * time.Second)
		r.holdController(r.start("trips", 1, tripping(time.Hour, takes(0))), time.Hour)
		pass(5 * time.Second)
		for name, l := range loops {
			l.add(name)
		}
		pass(time.Minute)
		equal(t, "a controller that was never refused", len(r.done("never-refused")), 1)
		equal(t, "one refused by another upstream", len(r.done("elsewhere")), 1)
		equal(t, "one refused by the same upstream", len(r.ran("same")), 0)
	})
}

func TestARefusalOfLongAgoDoesNotHoldAController(t *testing.T) {
	for _, o := range []throttle.Options{{}, {AdaptiveDisabled: true}} {
		each(t, everyKind, o, func(t *testing.T, r *rig) {
			l := r.start("once", 1, r.failsUntil(50*time.Millisecond, errRefused))
			l.add("early")
			pass(time.Hour)
			r.holdController(r.start("trips", 1, tripping(time.Hour, takes(0))), time.Hour)
			pass(time.Second)
			l.add("late")
			pass(time.Second)
			equal(t, "done", len(r.done("late")), 1)
		})
	}
}

func TestAnUnrelatedRefusalWithNoContextIsNotClaimed(t *testing.T) {
	for upstream, guard := range map[string]func(*rig, context.Context, func(context.Context) error) error{
		"aws": func(r *rig, ctx context.Context, call func(context.Context) error) error {
			return r.Do(ctx, "aws", call)
		},
		"default": func(_ *rig, ctx context.Context, call func(context.Context) error) error { return call(ctx) },
	} {
		each(t, controllers, throttle.Options{}, func(t *testing.T, r *rig) {
			r.start("c", 1, func(ctx context.Context, key string) error {
				return guard(r, ctx, func(ctx context.Context) error {
					time.Sleep(time.Second)
					return r.failsUntil(2*time.Second, refusedFor(10*time.Second))(ctx, key)
				})
			}).add("k")
			pass(500 * time.Millisecond)
			_ = r.registry429(time.Hour, "3600").get(context.Background(), "bad.test")
			pass(time.Minute)
			equal(t, "refusals by "+upstream, r.upstream(upstream).Refusals, 1)
			equal(t, "done", len(r.done("k")), 1)
		})
	}
}

func TestACrowdWithNoContextCannotRideOnOneReconcile(t *testing.T) {
	once(t, throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{"api": {QPS: 1}}}, func(t *testing.T, r *rig) {
		r.start("c", 1, func(ctx context.Context, _ string) error {
			defer time.Sleep(10 * time.Second)
			return r.Do(ctx, "api", succeed)
		}).add("k")
		pass(time.Millisecond)
		var sent atomic.Int32
		var crowd sync.WaitGroup
		for range 200 {
			crowd.Go(func() { _ = r.Do(context.Background(), "api", func(context.Context) error { sent.Add(1); return nil }) })
		}
		crowd.Wait()
		between(t, "calls", int(sent.Load()), 1, 17)
		pass(time.Minute)
	})
}

func TestALongReconcileFromBeforeATripCanProbe(t *testing.T) {
	each(t, controllers, throttle.Options{}, func(t *testing.T, r *rig) {
		var refused atomic.Int32
		r.start("c", 1, func(ctx context.Context, _ string) error {
			for range 20 {
				if r.Do(ctx, "api", succeed) != nil {
					refused.Add(1)
				}
				time.Sleep(2 * time.Second)
			}
			return nil
		}).add("k")
		pass(time.Second)
		_ = r.Do(context.Background(), "api", func(context.Context) error { return refusedFor(2 * time.Second) })
		pass(2 * time.Minute)
		equal(t, "polls refused in a cooldown of two seconds", refused.Load(), 1)
	})
}

func TestAdmittedWorkIsNotStoppedHalfWay(t *testing.T) {
	o := throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{"Good.test": {QPS: 0.2}}}
	for name, shape := range map[string]func(work) work{"with a context": func(w work) work { return w }, "with none": withoutContext} {
		t.Run(name, func(t *testing.T) {
			each(t, queueKinds, o, func(t *testing.T, r *rig) {
				g := r.registry429(0, "")
				var sent atomic.Int32
				r.start("c", 5, shape(func(ctx context.Context, _ string) error {
					for range 3 {
						if err := g.get(ctx, "good.test"); err != nil {
							return err
						}
						sent.Add(1)
					}
					return nil
				})).add(keys("k", 20)...)
				pass(150 * time.Second)
				between(t, "keys done in half the time", len(r.done("k")), 9, 11)
				pass(155 * time.Second)
				equal(t, "keys done", len(r.done("k")), 20)
				// With no context, nothing ties the very first key's requests together.
				between(t, "requests", int(sent.Load()), 60, 61)
			})
		})
	}
}

func TestAKeyThatNeedsTwoSlowUpstreamsFinishes(t *testing.T) {
	o := throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{"token.test": {QPS: 0.1}, "api.test": {QPS: 0.03}}}
	each(t, controllers, o, func(t *testing.T, r *rig) {
		g := r.registry429(0, "")
		r.start("c", 5, func(ctx context.Context, _ string) error {
			if err := g.get(ctx, "token.test"); err != nil {
				return err
			}
			return g.get(ctx, "api.test")
		}).add(keys("k", 10)...)
		pass(10 * time.Minute)
		equal(t, "keys done", len(r.done("k")), 10)
	})
}

func succeed(context.Context) error { return nil }

func TestDoTakesNoSlotPauseOrGlobalTurn(t *testing.T) {
	once(t, throttle.Options{MaxConcurrent: 1, Pause: time.Hour, QPS: 0.001}, func(t *testing.T, r *rig) {
		r.start("hog", 1, takes(time.Minute)).add("hog")
		pass(time.Second)
		for range 5 {
			equal(t, "error", r.Do(t.Context(), "aws", succeed), nil)
		}
		equal(t, "time", r.now(), time.Second)
	})
}

func TestDoWaitsBrieflyAndThenRefuses(t *testing.T) {
	o := throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{"quick": {QPS: 2}, "slow": {QPS: 0.1}}}
	once(t, o, func(t *testing.T, r *rig) {
		for range 3 {
			equal(t, "error", r.Do(t.Context(), "quick", succeed), nil)
		}
		equal(t, "time for three calls", r.now(), time.Second)

		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		equal(t, "a wait cut short", r.Do(ctx, "quick", succeed), context.DeadlineExceeded)

		equal(t, "first slow call", r.Do(t.Context(), "slow", succeed), nil)
		var refusal *breaker.RefusedError
		for range 10 {
			equal(t, "held back", errors.As(r.Do(t.Context(), "slow", succeed), &refusal), true)
		}
		equal(t, "time", r.now(), time.Second+time.Millisecond)
		equal(t, "signal", breaker.Classify(refusal), breaker.Signal{Throttled: true, Local: true, Upstream: "slow"})
		equal(t, "state", r.upstream("slow").State, throttle.Healthy)
	})
}

func TestALocalRefusalIsConstantAndFeedsNoBreaker(t *testing.T) {
	once(t, throttle.Options{}, func(t *testing.T, r *rig) {
		g := r.registry429(time.Hour, "600")
		_ = g.get(t.Context(), "bad.test")
		texts := map[string]bool{}
		for range 10 {
			texts[r.Do(t.Context(), "outer", func(ctx context.Context) error { return g.get(ctx, "bad.test") }).Error()] = true
			texts[r.Do(t.Context(), "outer", func(context.Context) error { return g.get(context.Background(), "bad.test") }).Error()] = true
			pass(time.Second)
		}
		equal(t, "texts", fmt.Sprint(texts), `map[pinging: held back to respect the rate limit of upstream "bad.test":true]`)
		equal(t, "refusals by the outer upstream", r.upstream("outer").Refusals, 0)
		equal(t, "refusals by the host", r.upstream("bad.test").Refusals, 1)
	})
}

func TestAForgedRefusalIsAnOrdinaryError(t *testing.T) {
	each(t, controllers, throttle.Options{}, func(t *testing.T, r *rig) {
		r.start("c", 1, func(_ context.Context, key string) error {
			return fmt.Errorf("invalid image %q", &breaker.RefusedError{Upstream: key})
		}).add("made-up", "default")
		pass(time.Minute)
		between(t, "runs", len(r.ran("")), 4, 30)
		equal(t, "error lines", r.logged("Reconciler error"), len(r.ran("")))
		equal(t, "upstreams", len(r.Status().Upstreams), 1)
	})
}

func TestNestedGuardsShareOneAdmission(t *testing.T) {
	o := throttle.Options{Controllers: map[string]throttle.ControllerOptions{"c": {Upstream: "bad.test"}}}
	for name, shape := range map[string]func(work) work{"with a context": func(w work) work { return w }, "with none": withoutContext} {
		t.Run(name, func(t *testing.T) {
			each(t, everyKind, o, func(t *testing.T, r *rig) {
				g := r.registry429(10*time.Second, "")
				r.start("c", 3, func(ctx context.Context, key string) error {
					return r.Do(ctx, "bad.test", func(ctx context.Context) error {
						if err := shape(g.byKey)(ctx, key); err != nil {
							return err
						}
						return shape(g.byKey)(ctx, key)
					})
				}).add(keys("bad", 10)...)
				pass(2 * time.Minute)
				equal(t, "done", len(r.done("bad")), 10)
				equal(t, "each 429 is counted once", int(r.upstream("bad.test").Refusals), int(g.requests.Load())-20)
			})
		})
	}
}

func TestCallsOutsideAReconcileProbeOneAtATime(t *testing.T) {
	once(t, throttle.Options{}, func(t *testing.T, r *rig) {
		g := r.registry429(time.Second, "1")
		_ = g.get(t.Context(), "bad.test")
		pass(time.Minute)
		var all sync.WaitGroup
		for range 10 {
			all.Go(func() { _ = g.get(context.Background(), "bad.test") })
		}
		all.Wait()
		equal(t, "requests", g.requests.Load(), 2)
	})
}

func TestAProbeIsGivenBack(t *testing.T) {
	for name, c := range map[string]struct {
		probe func(context.Context)
		next  time.Duration
	}{
		"on a panic":   {func(context.Context) { panic("on purpose") }, 0},
		"on the clock": {func(ctx context.Context) { <-ctx.Done() }, 30 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, queueKinds, throttle.Options{}, func(t *testing.T, r *rig) {
				var n atomic.Int32
				l := r.start("c", 3, func(ctx context.Context, _ string) error {
					switch n.Add(1) {
					case 1:
						return refusedFor(time.Minute)
					case 2:
						c.probe(ctx)
					}
					return nil
				})
				l.add("a")
				pass(time.Second)
				_ = r.Do(t.Context(), "default", func(context.Context) error { return refusedFor(time.Minute) })
				l.add("b", "c")
				pass(3 * time.Minute)
				runs := r.ran("")
				equal(t, "time to the next probe", runs[2].at-runs[1].at, c.next)
			})
		})
	}
}

func TestAProbeThatMakesNoCallProvesNothing(t *testing.T) {
	each(t, queueKinds, throttle.Options{}, func(t *testing.T, r *rig) {
		g := r.registry429(time.Hour, "60")
		r.start("c", 1, func(ctx context.Context, key string) error {
			if r.now() > time.Second {
				return nil // as after a cache hit
			}
			return g.byKey(ctx, key)
		}).add(keys("bad", 100)...)
		pass(62 * time.Second)
		equal(t, "keys done, with no wait for turns that they did not use", len(r.done("bad")), 100)
		equal(t, "state", r.upstream("bad.test").State, throttle.Open)
	})
}

func TestKeysThatNoLongerCallNeedNoTurn(t *testing.T) {
	each(t, queueKinds, throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{"bad.test": {QPS: 0.5}}}, func(t *testing.T, r *rig) {
		g := r.registry429(time.Second, "60")
		var cached atomic.Bool
		r.start("c", 10, func(ctx context.Context, key string) error {
			if !cached.Load() {
				if err := g.byKey(ctx, key); err != nil {
					return err
				}
				cached.Store(true)
			}
			time.Sleep(time.Second)
			return nil
		}).add(keys("bad", 100)...)
		pass(75 * time.Second)
		equal(t, "keys done, ten at a time", len(r.done("bad")), 100)
	})
}

func TestASlowReconcileDoesNotHoldUpARecovery(t *testing.T) {
	for name, shape := range map[string]func(work) work{"with a context": func(w work) work { return w }, "with none": withoutContext} {
		t.Run(name, func(t *testing.T) {
			each(t, queueKinds, throttle.Options{}, func(t *testing.T, r *rig) {
				g := r.registry429(time.Second, "10")
				r.start("c", 20, shape(func(ctx context.Context, key string) error {
					if err := g.byKey(ctx, key); err != nil {
						return err
					}
					time.Sleep(5 * time.Minute)
					return nil
				})).add(keys("bad", 20)...)
				pass(25 * time.Second)
				equal(t, "keys running", r.Status().Running, 20)
				pass(5 * time.Minute)
			})
		})
	}
}

func TestHostsAreBoundedAndExpire(t *testing.T) {
	once(t, throttle.Options{}, func(t *testing.T, r *rig) {
		g := r.registry429(time.Hour, "3600")
		_ = g.get(t.Context(), "bad.test")
		for _, host := range keys("host", 1500) {
			equal(t, "error", g.get(t.Context(), host), nil)
		}
		equal(t, "upstreams", len(r.Status().Upstreams), 1024)
		equal(t, "the one that matters", r.upstream("bad.test").State, throttle.Open)
		pass(48 * time.Hour)
		equal(t, "upstreams after two days", len(r.Status().Upstreams), 0)
	})
}

func TestAnUpstreamThatHasBeenHealthyIsLetGo(t *testing.T) {
	changes := make(chan throttle.State, 100)
	o := throttle.Options{OnStateChange: func(u throttle.UpstreamStatus) { changes <- u.State }}
	each(t, everyKind, o, func(t *testing.T, r *rig) {
		l := r.start("c", 10, r.failsUntil(time.Minute, errRefused))
		l.add(keys("early", 20)...)
		pass(15 * time.Minute)
		l.add(keys("late", 100)...)
		pass(time.Second + time.Millisecond)
		equal(t, "keys done at full speed", len(r.done("late")), 100)
		equal(t, "changes", len(changes), 3)
		equal(t, "in order", fmt.Sprint(<-changes, " ", <-changes, " ", <-changes), "open limited healthy")
		equal(t, "one line for each", r.logged(`"state"=`), 3)
	})
}
