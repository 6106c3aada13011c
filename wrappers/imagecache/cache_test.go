package imagecache

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
)

func TestSpellingsShareAnEntry(t *testing.T) {
	bothModes(t, func(f *fixture) {
		for _, image := range []string{"nginx", "nginx:latest", "library/nginx", "index.docker.io/nginx", "docker.io/library/nginx:latest"} {
			f.want(image, "", "one")
		}
		f.wantFetches(1)
		f.want(app+"@"+digestOf("one"), "", "one")
		f.want(appAt("one"), "", "one")
		f.wantFetches(2)
	})
}

func TestRevokedSecretLosesItsDigestsAfterTheTagLifetime(t *testing.T) {
	for _, first := range []string{app, appAt("one")} {
		bothModes(t, func(f *fixture) {
			f.want(first, "a", "one")
			f.want(appAt("one"), "a", "one")
			f.fail(errUnauthorized)
			time.Sleep(ttl)
			f.wantErr(appAt("one"), "a", errUnauthorized)
			f.fail(errDown)
			time.Sleep(time.Minute)
			f.wantErr(appAt("one"), "a", errDown)
		})
	}
}

func TestSharedDigestsNeverExpire(t *testing.T) {
	bothModes(t, func(f *fixture) {
		f.want(appAt("one"), "a", "one")
		f.fail(errDown)
		time.Sleep(7 * time.Hour)
		f.want(appAt("one"), "a", "one")
		f.wantFetches(1)
	}, WithSharedCredentials())
}

func TestMovedTagIsNoticed(t *testing.T) {
	bothModes(t, func(f *fixture) {
		f.want(app, "a", "one")
		f.push("two")
		time.Sleep(13 * time.Minute)
		f.want(app, "a", "one")
		time.Sleep(2 * time.Minute)
		f.want(app, "a", "two")
		f.wantFetches(2)
	})
}

func TestLifetimesAreJittered(t *testing.T) {
	plain.run(t, func(f *fixture) {
		const tags = 100
		for _, wait := range []time.Duration{0, ttl * 95 / 100} {
			time.Sleep(wait)
			for i := range tags {
				f.want(fmt.Sprint(app, i), "", "one")
			}
		}
		if n, _ := f.calls(); n == tags || n == 2*tags {
			f.Errorf("%d of %d tags expired, want some and not all", n-tags, tags)
		}
	})
}

func TestResolverRevalidatesWithoutFetching(t *testing.T) {
	resolving.run(t, func(f *fixture) {
		f.want(app, "a", "one")
		f.want(appAt("one"), "a", "one")
		f.wantResolves(1)
		time.Sleep(ttl)
		f.want(app, "a", "one")
		f.wantResolves(2)
		f.wantFetches(1)
	})
}

func TestTagThatMovesBetweenResolveAndFetch(t *testing.T) {
	resolving.run(t, func(f *fixture) {
		f.slow(2 * time.Second)
		time.AfterFunc(3*time.Second, func() { f.push("two") })
		f.want(app, "a", "one")
		f.want(appAt("one"), "a", "one")
	})
}

func TestResolverMustReturnADigest(t *testing.T) {
	for _, answer := range []string{"", "latest", "sha256:abc", appAt("one"), strings.Repeat("a", 1<<20)} {
		plain.run(t, func(f *fixture) {
			_, err := f.cache.Lookup(f.Context(), app, nil)
			wantMessage(f.T, err, "not of the form sha256:HEX")
			f.wantFetches(0)
		}, WithResolver(func(context.Context, string, []byte) (string, error) { return answer, nil }))
	}
}

func TestValuesStayWithTheirSecret(t *testing.T) {
	bothModes(t, func(f *fixture) {
		for _, image := range []string{app, appAt("one")} {
			f.want(image, "a", "one")
			f.wantErr(image, "bad", errUnauthorized)
			f.want(image, "a", "one")
		}
		f.fail(errDown)
		for _, image := range []string{app, appAt("one")} {
			f.wantErr(image, "b", errDown)
			f.wantErr(image, "", errDown)
		}
	})
}

func TestDigestIsNotSharedBetweenRepositories(t *testing.T) {
	resolving.run(t, func(f *fixture) {
		f.want(app, "a", "one")
		f.want("example.com/other@"+digestOf("one"), "a", "one")
		f.wantFetches(2)
	})
}

func TestTenantsCostOneFetchAndOneCheckEach(t *testing.T) {
	resolving.run(t, func(f *fixture) {
		f.slow(time.Second)
		for range 2 {
			together(375, func(i int) { f.want(app, fmt.Sprint("tenant", i), "one") })
		}
		f.wantFetches(1)
		f.wantResolves(375)
	})
}

func TestSharedCredentials(t *testing.T) {
	bothModes(t, func(f *fixture) {
		f.slow(time.Second)
		together(375, func(i int) { f.want(app, fmt.Sprint("tenant", i), "one") })
		f.want(app, "bad", "one")
		if fetches, resolves := f.calls(); fetches != 1 || resolves > 1 {
			f.Errorf("%d fetches and %d resolves, want one at most of each", fetches, resolves)
		}
	}, WithSharedCredentials())
}

func TestStaleIsServedUpToTheLimit(t *testing.T) {
	for _, cause := range []error{errThrottled, errDown, errors.New("something odd")} {
		bothModes(t, func(f *fixture) {
			f.want(app, "a", "one")
			f.fail(cause)
			time.Sleep(6 * time.Hour)
			f.want(app, "a", "one")
			time.Sleep(ttl)
			f.wantErr(app, "a", cause)
		})
	}
}

func TestMovedTagIsStaleUntilItCanBeFetched(t *testing.T) {
	resolving.run(t, func(f *fixture) {
		f.want(app, "a", "one")
		f.push("two")
		f.failFetches(errThrottled)
		time.Sleep(ttl)
		f.want(app, "a", "one")
		f.failFetches(nil)
		time.Sleep(time.Minute)
		f.want(app, "a", "two")
	})
}

func TestFailuresAreRememberedBriefly(t *testing.T) {
	for _, cause := range []error{errDown, errNotFound} {
		bothModes(t, func(f *fixture) {
			f.fail(cause)
			together(50, func(int) { f.wantErr(app, "a", cause) })
			f.fail(nil)
			time.Sleep(9 * time.Second)
			f.wantErr(app, "a", cause)
			f.wantCalls(1)
			time.Sleep(time.Second)
			f.want(app, "a", "one")
		})
	}
}

func TestContextErrorsAndRefusalsAreNotRemembered(t *testing.T) {
	for _, cause := range []error{context.Canceled, context.DeadlineExceeded, fmt.Errorf("get: %v", context.Canceled), errThrottled} {
		bothModes(t, func(f *fixture) {
			f.fail(cause)
			f.wantErr(app, "a", cause)
			f.fail(nil)
			time.Sleep(5 * time.Second)
			f.want(app, "a", "one")
		})
	}
}

func TestNilThrottle(t *testing.T) {
	plain.run(t, func(f *fixture) {
		f.cache = open(f.T, nil, f.fetch)
		f.want(app, "a", "one")
		f.fail(errThrottled)
		time.Sleep(ttl)
		for range 10 {
			f.want(app, "a", "one")
		}
		f.wantFetches(2) // with no breaker, a refusal is remembered like any failure
	})
}

func TestRefusedInputMakesNoCall(t *testing.T) {
	bothModes(t, func(f *fixture) {
		for image, want := range map[string]string{
			"":                                       "invalid image reference",
			"nginx@sha256:abc":                       "invalid image reference",
			"quay.io/Team/app":                       `invalid image reference "quay.io/Team/app"`,
			strings.Repeat("a", 1025):                "the limit is 1024",
			"user:hunter2@quay.io/app":               "not shown",
			"quay.io/App?token=hunter2":              "not shown",
			`{"auths":"hunter2"}`:                    "not shown",
			"toomanyrequests: 429 Too Many Requests": "invalid image reference",
		} {
			_, err := f.cache.Lookup(f.Context(), image, nil)
			wantMessage(f.T, err, want)
			if strings.Contains(fmt.Sprint(err), "hunter2") || breaker.Classify(err).Throttled {
				f.Errorf("got %v, want an ordinary error with no password", err)
			}
		}
		_, err := f.cache.Lookup(f.Context(), app, make([]byte, 1<<20+1))
		wantMessage(f.T, err, "the limit is 1048576")
		f.wantCalls(0)
	})
}

func TestEachLookupIsCountedOnce(t *testing.T) {
	bothModes(t, func(f *fixture) {
		for range 4 {
			f.want(app, "a", "one")
		}
		f.fail(errDown)
		time.Sleep(ttl)
		f.want(app, "a", "one")
		f.want(app, "a", "one")
		f.wantErr(app, "b", errDown)
		for result, want := range map[string]float64{"miss": 1, "hit": 3, "stale": 2, "error": 1} {
			if got := testutil.ToFloat64(engine.Of(f.throttle).Metrics.Lookups("test", result)); got != want {
				f.Errorf("%s = %v, want %v", result, got, want)
			}
		}
	})
}

func TestClose(t *testing.T) {
	bothModes(t, func(f *fixture) {
		f.want(app, "a", "one")
		f.slow(time.Hour)
		time.AfterFunc(time.Second, f.cache.Close)
		start := time.Now()
		f.wantErr(app, "b", errClosed)
		if waited := time.Since(start); waited != time.Second {
			f.Errorf("the lookup ended after %v, want at Close", waited)
		}
		f.wantErr(app, "a", errClosed)
		f.cache.Close()
	})
}
