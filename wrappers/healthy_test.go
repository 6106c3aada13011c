package wrappers_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// The tests in this file are about healthy work, which must not wait for trouble that it does not share.

// plays is each for a case that chance decides. It runs with many seeds, and each has to pass.
func plays(t *testing.T, setups []setup, o throttle.Options, test func(*testing.T, *rig)) {
	t.Helper()
	for seed := range uint64(8) {
		each(t, setups, o, func(t *testing.T, r *rig) {
			engine.Of(r.Throttle).Seed(seed)
			test(t, r)
		})
	}
}

// callOrIdle is call, except that keys which begin with "idle" call nothing.
func (r *rig) callOrIdle(ctx context.Context, key string) error {
	if strings.HasPrefix(key, "idle") {
		return nil
	}
	return r.call(ctx, key)
}

func TestBadKeysDoNotSlowTheHealthyOnesThatFollow(t *testing.T) {
	for _, later := range []time.Duration{0, time.Hour} {
		for _, priority := range []int{0, -100} {
			t.Run(fmt.Sprint(later, " later at priority ", priority), func(t *testing.T) {
				plays(t, everyGuard, defaults, func(t *testing.T, r *rig) {
					r.follow(refusing("bad", 0))
					l := r.start("c", 16, r.call)
					l.add(keys(20, "bad")...)
					pass(later)
					for _, key := range keys(500, "k") {
						l.owe(key)
						l.addAt(priority, key)
					}
					r.finishes(t, "k", 39*time.Second) // it takes 3 s without the library
					equal(t, "healthy runs that failed", len(where(r.ran("k"), run.failed)), 0)
				})
			})
		}
	}
}

func TestAStrayRefusalAfterHoursOfBadKeysCostsSeconds(t *testing.T) {
	plays(t, []setup{{onController, unguarded}, usual[0]}, defaults, func(t *testing.T, r *rig) {
		r.follow(refusing("bad", 0))
		l := r.start("c", 4, r.call)
		l.add(keys(10, "bad")...)
		pass(3 * time.Hour)
		strays := 0
		r.follow(policy(func(c call) reply {
			if strays++; strays == 1 {
				return outage(c)
			}
			return reply{}
		}).under("new", outage))
		l.add("new")
		r.finishes(t, "new", 15*time.Second)
	})
}

func TestARestartWhileOneOfTwoHostsRefuses(t *testing.T) {
	cases(t, map[string][]string{
		"interleaved":        keys(375, "k", "other"),
		"refused keys first": slices.Concat(keys(600, "k"), keys(400, "other")),
		"refused keys last":  slices.Concat(keys(400, "other"), keys(600, "k")),
		"three in five":      keys(200, "ka", "kb", "kc", "other-a", "other-b"),
	}, func(t *testing.T, all []string) {
		plays(t, guarded, defaults, func(t *testing.T, r *rig) {
			r.follow(outage.on(apiHost))
			r.start("c", 10, r.call).add(all...)
			r.finishes(t, "other", 20*time.Second)
			between(t, "429s", len(r.refused("")), 5, 50)
		})
	})
}

func TestKeysThatNoProbeFindsWaitAMinuteOnAGuess(t *testing.T) {
	each(t, append(guarded, setup{onReconciler, viaTransport}), defaults, func(t *testing.T, r *rig) {
		r.follow(outage.on(apiHost))
		r.start("c", 10, r.call).add(slices.Concat(keys(300, "ka"), keys(20, "other"), keys(300, "kb"))...)
		r.finishes(t, "other", 65*time.Second)
	})
}

func TestWorkForElsewhereDoesNotWaitBehindABacklog(t *testing.T) {
	type limit struct {
		o      throttle.Options
		server func() policy
	}
	cases(t, map[string]limit{
		"learned":  {defaults, func() policy { return bucket(1, 5).on(apiHost) }},
		"declared": {ceiling(1, 1), func() policy { return nil }},
	}, func(t *testing.T, c limit) {
		for _, key := range []string{"other", "idle", "new"} {
			plays(t, usual, c.o, func(t *testing.T, r *rig) {
				r.follow(c.server())
				l := r.start("c", 10, r.callOrIdle)
				l.trickle(time.Second, "idle")
				l.add(keys(1000, "k")...)
				pass(time.Minute)
				l.add(key)
				r.finishes(t, key, 5*time.Second)
			})
		}
	})
}

func TestKeysThatHaveRunWaitForTheirOwnHostAndFewAttemptsFail(t *testing.T) {
	plays(t, usual, defaults, func(t *testing.T, r *rig) {
		l := r.start("c", 4, retrying(r.call))
		l.add(keys(50, "k", "other")...)
		pass(time.Minute)
		r.follow(outage.until(r.now() + 30*time.Second).on(apiHost))
		l.add(keys(50, "k", "other")...)
		r.finishes(t, "other", 20*time.Second)
		r.finishes(t, "k", time.Minute)
		between(t, "attempts that failed", len(where(r.ran(""), run.failed)), 1, 10)
	})
}

// A vault has the credential of each key.
type vault struct{ sync.Map }

// get is a GET whose credential is in a header. The server finds it at the end of the path.
func (v *vault) get(r *rig, header string) work {
	return func(ctx context.Context, key string) error {
		credential, _ := v.LoadOrStore(key, "spent")
		client := &http.Client{Transport: wrappers.Transport(r.Throttle, roundTripper(func(req *http.Request) (*http.Response, error) {
			return r.RoundTrip(request(req.Context(), req.Method, req.URL.Host, key+"@"+req.Header.Get(header)))
		}))}
		req := request(ctx, http.MethodGet, apiHost, "object")
		req.Header.Set(header, credential.(string))
		return fetch(client, req)
	}
}

func (p policy) withSpentCredential() policy {
	return p.when(func(c call) bool { return strings.HasSuffix(c.path, "@spent") })
}

// registry answers a ping with a challenge and gives tokens, whatever its policy for all else.
func registry(p policy) policy {
	return func(c call) reply {
		switch c.path {
		case "/v2/":
			return reply{status: http.StatusUnauthorized, header: []string{`WWW-Authenticate: Bearer realm="https://api.test/token",service="api"`}}
		case "/token":
			return reply{}
		}
		return p(c)
	}
}

// afterHandshake is work that pings and gets a token first, as a registry's client does.
func (r *rig) afterHandshake(w work) work {
	return func(ctx context.Context, key string) error {
		for _, path := range []string{"/v2/", "/token?scope=" + key} {
			if err := r.send(must(http.NewRequestWithContext(ctx, http.MethodGet, "https://"+apiHost+path, nil))); err != nil {
				return err
			}
		}
		return w(ctx, key)
	}
}

func TestAKeyWhoseCredentialIsReplacedRunsOnItsEvent(t *testing.T) {
	cases(t, map[string]func() policy{
		"a Retry-After": func() policy { return refusing("", time.Hour) },
		"a spent quota": func() policy { return quota("core", 0, time.Hour) },
	}, func(t *testing.T, limit func() policy) {
		for _, handshake := range []bool{false, true} {
			for _, n := range []int{1, 30} {
				each(t, []setup{usual[0], {onQueue, viaTransport}}, defaults, func(t *testing.T, r *rig) {
					r.follow(registry(limit().withSpentCredential()))
					var secrets vault
					w := secrets.get(r, "Authorization")
					if handshake {
						w = r.afterHandshake(w)
					}
					l := r.start("c", 4, w)
					l.add(keys(n, "ns/")...)
					pass(10 * time.Minute)
					r.forget()
					for _, key := range keys(n, "ns/") {
						secrets.Store(key, "fresh")
						l.add(key)
					}
					pass(5*time.Second + 3*callTime)
					between(t, "keys left after five seconds", r.left(""), 0, n-1)
					r.finishes(t, "ns/", 20*time.Second)
				})
			}
		}
	})
}

func TestASpentQuotaHoldsOnlyItsCredential(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(quota("core", 5, time.Hour).withSpentCredential())
		var secrets vault
		l := r.start("c", 4, secrets.get(r, "Authorization"))
		l.add(keys(50, "ns/old")...)
		for i, after := range []time.Duration{time.Second, 10 * time.Minute} {
			pass(after)
			key := fmt.Sprint("ns/new", i)
			secrets.Store(key, "fresh")
			l.add(key)
			r.finishes(t, key, time.Minute)
		}
		between(t, "429s", len(r.refused("")), 1, 4)
	})
}

func TestASpentQuotaHoldsOnlyItsCredentialOutsideAReconcile(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(quota("core", 0, time.Hour).withSpentCredential())
		var secrets vault
		secrets.Store("fresh", "fresh")
		get := secrets.get(r, "DD-API-KEY")
		for range 5 {
			equal(t, "the spent one fails", get(t.Context(), "spent") != nil, true)
		}
		equal(t, "429s", len(r.refused("")), 1)
		equal(t, "the other's error", get(t.Context(), "fresh"), nil)
	})
}

func TestAQuotaThatThreeTokensReportBindsTheirTenant(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(quota("core", 5, time.Hour))
		var tokens atomic.Int64
		r.start("c", 1, func(ctx context.Context, key string) error {
			req := request(ctx, http.MethodGet, apiHost, key)
			req.Header.Set("Authorization", fmt.Sprint(tokens.Add(1)))
			return r.send(req)
		}).add(keys(100, "k")...)
		pass(59 * time.Minute)
		between(t, "429s, most of which test whether it binds", len(r.refused("")), 2, 25)
	})
}

func TestARetryAfterOfOneDoOutsideAReconcileFailsNoOther(t *testing.T) {
	each(t, []setup{{onController, viaDo}}, defaults, func(t *testing.T, r *rig) {
		r.follow(refusing("bad", time.Hour))
		_ = r.call(t.Context(), "bad")
		for _, key := range keys(50, "k") {
			pass(time.Minute)
			equal(t, "error", r.call(t.Context(), key), nil)
		}
	})
}

func TestAKeyOfAnotherTenantGoesAheadOfABacklogWhoseClientRetries(t *testing.T) {
	plays(t, usual, defaults, func(t *testing.T, r *rig) {
		r.follow(bucket(4, 10))
		l := r.start("c", 4, retrying(r.call))
		l.add(keys(100, "big/")...)
		pass(12 * time.Second)
		l.add("small/k")
		r.finishes(t, "small/", 7*time.Second) // its own call may be refused, and its client then sleeps
		between(t, "its start", r.ran("small/")[0].at, 12*time.Second, 14*time.Second)
	})
}

func TestAHandshakeIsNotService(t *testing.T) {
	type client struct {
		workers     int
		lock, noCtx bool
	}
	cases(t, map[string]client{
		"one worker": {1, false, false}, "one lock": {10, true, false}, "no context": {1, false, true}, "a lock and no context": {10, true, true},
	}, func(t *testing.T, c client) {
		once(t, defaults, func(t *testing.T, r *rig) {
			r.follow(registry(outage.until(time.Hour)).on(apiHost))
			lock := make(chan struct{}, 1)
			l := r.start("c", c.workers, func(ctx context.Context, key string) error {
				if c.lock {
					lock <- struct{}{}
					defer func() { <-lock }()
				}
				if strings.HasPrefix(key, "other") {
					return r.call(ctx, key)
				}
				if c.noCtx {
					ctx = context.Background()
				}
				return r.afterHandshake(r.call)(ctx, key)
			})
			l.add(keys(30, "k")...)
			pass(time.Minute)
			l.trickle(time.Minute, keys(30, "other")...)
			r.finishes(t, "other", 11*time.Second)
			equal(t, "state", r.upstream(apiHost).State, throttle.Open)
			r.finishes(t, "k", 2*time.Hour)
		})
	})
}

// Only the ping of docker/distribution has a context. A probe's other requests must still get through.
func TestRequestsWithNoContextUseTheTurnOfTheirReconcile(t *testing.T) {
	cases(t, map[string]func(*rig) work{
		"after a ping that has one": func(r *rig) work {
			return r.afterHandshake(func(_ context.Context, key string) error { return r.call(context.Background(), key) })
		},
		"inside Do": func(r *rig) work {
			return func(ctx context.Context, key string) error {
				return r.Do(ctx, apiHost, func(context.Context) error { return r.call(context.Background(), key) })
			}
		},
	}, func(t *testing.T, client func(*rig) work) {
		once(t, defaults, func(t *testing.T, r *rig) {
			r.follow(registry(outage.until(time.Minute, bucket(5, 10))))
			r.start("c", 4, client(r)).add(keys(200, "k")...)
			r.finishes(t, "k", 150*time.Second) // the outage and the limit allow it in 100
			between(t, "429s", len(r.refused("")), 5, 120)
			equal(t, "refusals that were counted", int(r.upstream(apiHost).Refusals), len(r.refused("")))
		})
	})
}

func TestLongWorkKeepsNoWorkerWhileTheUpstreamServesNobody(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(outage.when(func(c call) bool { return strings.HasSuffix(c.path, "/1") }).on(apiHost))
		r.start("c", 1, steps(2, r.call)).add(keys(10, "k")...)
		pass(30 * time.Minute)
		between(t, "runs that waited in place", len(where(r.ran("k"), func(x run) bool { return x.took > 5*time.Second })), 1, 3)
	})
}

func TestALowPriorityKeyIsNotStarvedByPollers(t *testing.T) {
	once(t, ceiling(1, 1), func(t *testing.T, r *rig) {
		r.requeueAfter = 900 * time.Millisecond
		l := r.start("c", 4, r.call)
		l.add("a", "b")
		pass(time.Minute)
		l.owe("low")
		l.addAt(-100, "low")
		// It usually takes a second or two. The order in which workers wake can cost it some turns.
		r.finishes(t, "low", time.Minute)
	})
}

func TestPollersDoNotBuryAnEdit(t *testing.T) {
	each(t, []setup{usual[0], {onClassicController, viaTransport}}, ceiling(1, 1), func(t *testing.T, r *rig) {
		r.requeueAfter = time.Second
		l := r.start("c", 4, r.call)
		l.add(keys(50, "k")...)
		pass(2 * time.Minute)
		r.forget()
		l.add(keys(5, "new")...)
		r.finishes(t, "new", 12*time.Second) // they have every other turn
	})
}

func TestKeysOfTwoCallsGetThroughASlowRefillWithNoGuard(t *testing.T) {
	plays(t, []setup{{onQueue, unguarded}}, defaults, func(t *testing.T, r *rig) {
		limit := bucket(60/(6*time.Hour).Seconds(), 100)
		for range 100 {
			limit(call{})
		}
		r.follow(limit)
		r.start("c", 10, steps(2, r.call)).add(keys(10, "k")...)
		r.finishes(t, "k", 5*time.Hour) // it takes three without the library
	})
}

func TestObjectsThatAreDeletedInAnOutageGoSoon(t *testing.T) {
	plays(t, everyGuard, defaults, func(t *testing.T, r *rig) {
		var deleted atomic.Bool
		l := r.start("c", 4, func(ctx context.Context, key string) error {
			if deleted.Load() && strings.HasPrefix(key, "gone") {
				return nil
			}
			return r.call(ctx, key)
		}, byHost)
		l.add(keys(10, "gone", "ka", "kb")...)
		pass(time.Minute)
		r.follow(outage.until(r.now() + 70*time.Second))
		l.add(keys(10, "ka", "kb")...)
		pass(20 * time.Second)
		deleted.Store(true)
		l.add(keys(10, "gone")...)
		if r.guard == unguarded { // a run that calls nothing looks like one that was served
			r.finishes(t, "gone", 30*time.Second)
		} else {
			r.finishes(t, "gone", 15*time.Second)
		}
	})
}

// The key is refused itself, and its client retries, so the deletion may come at any point of an attempt or a wait.
func TestARefusedObjectThatIsDeletedDoesNotWaitForAProbe(t *testing.T) {
	for second := range 20 {
		t.Run(fmt.Sprint(second), func(t *testing.T) {
			each(t, []setup{{onController, viaTransport}}, defaults, func(t *testing.T, r *rig) {
				var deleted, gone atomic.Bool
				l := r.start("c", 4, func(ctx context.Context, key string) error {
					if deleted.Load() && strings.HasPrefix(key, "gone") {
						gone.Store(true)
						return nil
					}
					return retrying(r.call)(ctx, key)
				})
				all := append(keys(1, "gone"), keys(7, "k")...)
				l.add(all...)
				pass(time.Minute)
				r.follow(outage)
				l.add(all...)
				pass(time.Duration(12+second) * time.Second) // an event sooner than that can count as part of the resync
				deleted.Store(true)
				l.add(all[0])
				pass(10 * time.Second)
				equal(t, "gone after 10 s", gone.Load(), true)
			})
		})
	}
}

func TestControllersTakeTurnsForASlot(t *testing.T) {
	each(t, everyWrapper, throttle.Options{MaxConcurrent: 3}, func(t *testing.T, r *rig) {
		r.start("big", 50, takes(time.Second)).add(keys(1000, "big")...)
		pass(time.Second / 2)
		r.start("small", 2, takes(time.Second)).add(keys(10, "small")...)
		r.finishes(t, "small", 12*time.Second)
	})
}

func TestUrgencyDoesNotStayWithAKeyThatPolls(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.requeueAfter = time.Millisecond
		l := r.start("c", 1, takes(time.Second), wrappers.WithUrgent(func(key string) bool { return key != "edited" && len(r.ran(key)) == 0 }))
		l.add("a", "b")
		pass(10 * time.Second)
		l.add("edited")
		r.finishes(t, "edited", 3*time.Second)
	})
}

func TestReadsThatKeepArrivingDoNotWaitForRefusedWrites(t *testing.T) {
	plays(t, usual, defaults, func(t *testing.T, r *rig) {
		r.follow(countdown("write", 20*time.Minute))
		l := r.start("c", 4, func(ctx context.Context, key string) error {
			if strings.HasPrefix(key, "write") {
				return r.send(request(ctx, http.MethodPut, apiHost, key))
			}
			return r.call(ctx, key)
		})
		l.add(keys(100, "write")...)
		l.trickle(time.Second, keys(300, "read")...)
		r.finishes(t, "read", 30*time.Second)
	})
}

func TestAKeyThatSucceedsInSpiteOfARefusalRunsOnItsEvents(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(outage.on(otherHost))
		l := r.start("c", 10, func(ctx context.Context, key string) error {
			if r.get(ctx, otherHost, key) == nil {
				return nil
			}
			return r.call(ctx, key)
		})
		l.add(keys(100, "k")...)
		pass(10 * time.Minute)
		l.add(keys(100, "k")...)
		r.finishes(t, "k", 15*time.Second)
	})
}

func TestAnUrgentKeysCallIsSentAlthoughNothingExpectedIt(t *testing.T) {
	each(t, guarded, defaults, func(t *testing.T, r *rig) {
		r.follow(refusing("k", 0))
		r.start("backlog", 4, r.call).add(keys(20, "k")...)
		pass(time.Minute)
		l := r.start("c", 4, r.call, wrappers.WithUrgent(func(string) bool { return true }))
		l.add(keys(4, "gone")...)
		r.finishes(t, "gone", callTime)
	})
}
