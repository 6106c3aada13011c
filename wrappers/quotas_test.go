package wrappers_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// The tests in this file are about quotas that a service announces in headers.

func TestASpentQuotaHoldsKeysUntilItsReset(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(quota("core", 200, time.Minute))
		r.start("c", 10, r.call).add(keys(700, "k")...)
		r.finishes(t, "k", 3*time.Minute+20*time.Second)
		between(t, "429s, of calls that were under way when it first ran out", len(r.refused("k")), 0, 10)
	})
}

func TestASpentQuotaHoldsOnlyItsTenant(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(quota("core", 5, 30*time.Minute).under("spent/", quota("core", 5000, time.Hour)))
		r.start("c", 1, r.call).add(keys(10, "spent/", "free/", "more/")...)
		r.finishes(t, "free/", 10*time.Second)
		tenant := only(t, r.Status().Tenants)
		equal(t, "tenant", tenant.Name+" "+tenant.Cause, "spent quota")
		r.finishes(t, "spent/", 31*time.Minute)
		equal(t, "429s, of the request that shows the quota to be enforced", len(r.refused("")), 1)
	})
}

func TestAQuotaThatSeveralTenantsReportHoldsTheUpstream(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(quota("core", 60, 30*time.Minute))
		l := r.start("c", 1, r.call)
		for _, namespace := range keys(100, "n") {
			l.add(namespace + "/k")
		}
		pass(time.Minute)
		equal(t, "gauge", metric(r.registry, "quota_spent", apiHost), 1)
		r.finishes(t, "n", 31*time.Minute)
		// Now and then a key starts, in case its requests are of a kind that the quota does not count.
		between(t, "429s of 40 keys in half an hour", len(r.refused("")), 0, 20)
		equal(t, "gauge after the reset", metric(r.registry, "quota_spent", apiHost), 0)
	})
}

// emptyHub answers as Docker Hub does when no pull is left. One is back every 216 seconds.
func emptyHub(call) reply {
	return reply{header: []string{"RateLimit-Limit: 100;w=21600", "RateLimit-Remaining: 0;w=21600"}}
}

func TestAQuotaWithNoResetHoldsKeysUntilTheNextRequestIsBack(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(emptyHub)
		r.start("c", 1, r.call).add("a", "b")
		r.finishes(t, "", 4*time.Minute)
		shortest, _ := gaps(r.reached(""))
		between(t, "gap", shortest, 216*time.Second, 4*time.Minute)
	})
}

func TestRequestsThatASpentQuotaDoesNotCountStayFree(t *testing.T) {
	type service struct {
		policy  policy
		method  string
		counted int
	}
	cases(t, map[string]service{
		"HEADs":            {emptyHub, http.MethodHead, 1},
		"another resource": {quota("search", 1, time.Hour).under("/search", quota("core", 5000, time.Hour)), http.MethodGet, 2},
	}, func(t *testing.T, c service) {
		once(t, defaults, func(t *testing.T, r *rig) {
			r.follow(c.policy)
			r.start("counted", 1, func(ctx context.Context, key string) error {
				return r.send(must(http.NewRequestWithContext(ctx, http.MethodGet, "https://"+apiHost+"/search/code?q="+key, nil)))
			}).add(keys(5, "k")...)
			pass(time.Second)
			r.start("free", 2, func(ctx context.Context, key string) error {
				return r.send(request(ctx, c.method, apiHost, key))
			}).add(keys(40, "free")...)
			r.finishes(t, "free", 5*time.Second)
			equal(t, "calls that the quota counts, with any that tests it", len(r.reached("/search")), c.counted)
		})
	})
}

// Flask-Limiter puts these headers on every answer.
func TestA403WithQuotaLeftIsNoRefusal(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(func(c call) reply {
			answer := reply{retryAfter: time.Hour, header: []string{"X-RateLimit-Limit: 400", "X-RateLimit-Remaining: 399"}}
			if c.path[len(c.path)-1] == '0' {
				answer.status = http.StatusForbidden
			}
			return answer
		})
		r.start("c", 10, steps(2, r.call)).add(keys(100, "k")...)
		r.finishes(t, "k", 2*time.Second)
		equal(t, "refusals", r.upstream(apiHost).Refusals, 0)
	})
}

func TestKeysParkedOnAGuessLeaveWhenTheGuessIsWrong(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(quota("core", 20, time.Hour).on(apiHost))
		l := r.start("c", 4, r.call)
		l.trickle(time.Second, keys(20, "k")...)
		l.add(keys(50, "other")...)
		r.finishes(t, "other", time.Minute)
	})
}

func TestAKeyThatIsPointedElsewhereDoesNotWaitForItsOldQuota(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(quota("core", 20, time.Hour).on(apiHost))
		var moved atomic.Bool
		l := r.start("c", 4, func(ctx context.Context, key string) error {
			if moved.Load() {
				return r.get(ctx, otherHost, key)
			}
			return r.call(ctx, key)
		})
		l.trickle(time.Second, keys(20, "k")...)
		moved.Store(true)
		l.add("k019")
		pass(time.Hour)
		r.finishes(t, "k019", time.Minute)
	})
}

func TestATenantWithItsOwnQuotaIsNotHeldForThreeOthers(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		own := map[string]policy{}
		r.follow(func(c call) reply {
			ns, _, _ := strings.Cut(c.path, "/")
			if own[ns] == nil {
				own[ns] = quota("core", 10, time.Hour)
			}
			return own[ns](c)
		})
		l := r.start("c", 4, r.call)
		l.trickle(time.Second, "quiet/first")
		l.trickle(time.Second, keys(10, "a/", "b/", "c/")...)
		l.add("quiet/second", "new/first")
		r.finishes(t, "quiet/", time.Minute)
		r.finishes(t, "new/", time.Minute)
	})
}

func TestOneLargeKeyDoesNotMakeAQuotaLookSpent(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		tokens, last := 100.0, time.Duration(0)
		r.follow(func(c call) (answer reply) { // Docker Hub's headers
			tokens, last = min(100, tokens+(c.at-last).Seconds()/216), c.at
			if tokens < 1 {
				answer.status = http.StatusTooManyRequests
			} else {
				tokens--
			}
			answer.header = []string{"RateLimit-Limit: 100;w=21600", fmt.Sprintf("RateLimit-Remaining: %d;w=21600", int(tokens))}
			return answer
		})
		var deleted atomic.Bool
		l := r.start("c", 4, func(ctx context.Context, key string) error {
			if key == "large" {
				if deleted.Swap(true) {
					return nil
				}
				return steps(120, r.call)(ctx, key)
			}
			return r.call(ctx, key)
		})
		l.add("large")
		pass(21 * time.Minute) // five requests have come back
		l.add(keys(3, "small")...)
		pass(12 * time.Hour)
		r.finishes(t, "small", time.Minute)
	})
}

func TestAQuotaThatIsNotEnforcedHoldsNothing(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		announced := quota("core", 20, time.Hour)
		r.follow(func(c call) reply { return reply{header: announced(c).header} })
		r.start("c", 1, r.call).add(keys(100, "k")...)
		r.finishes(t, "k", 20*time.Second)
	})
}

func TestReconcilesOfTwoRequestsWithNoContextGetThroughASlowRefill(t *testing.T) {
	plays(t, usual, defaults, func(t *testing.T, r *rig) {
		tokens, last := 0.0, time.Duration(0)
		r.follow(func(c call) (answer reply) {
			if tokens, last = tokens+(c.at-last).Seconds()/216, c.at; tokens < 1 {
				answer.status = http.StatusTooManyRequests
			} else {
				tokens--
			}
			answer.header = []string{"RateLimit-Limit: 100;w=21600", fmt.Sprintf("RateLimit-Remaining: %d;w=21600", int(tokens))}
			return answer
		})
		r.start("c", 4, func(ctx context.Context, key string) error {
			return steps(2, func(_ context.Context, path string) error {
				req := request(context.Background(), http.MethodGet, apiHost, "manifests/"+strings.ReplaceAll(path, "/", "-"))
				req.Header.Set("Authorization", key)
				return r.send(req)
			})(ctx, key)
		}).add(keys(5, "k")...)
		r.finishes(t, "k", 75*time.Minute) // the refill allows it in 36
	})
}
