package wrappers_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// The tests in this file are about Transport, Do and Note themselves.

func TestDoReturnsItsErrorAndTakesNoSlotPauseOrQPS(t *testing.T) {
	once(t, throttle.Options{MaxConcurrent: 1, Pause: time.Hour, QPS: 0.001}, func(t *testing.T, r *rig) {
		r.start("c", 1, takes(time.Minute)).trickle(time.Second, "k")
		for _, err := range []error{nil, errOrdinary, errRefused} {
			equal(t, "error", r.Do(t.Context(), "", func(context.Context) error { return err }), err)
		}
		equal(t, "time", r.now(), time.Second)
		equal(t, "refusals by the default upstream", r.upstream("default").Refusals, 1)
	})
}

func TestNoteIsTrueOnlyForARefusalInAReconcile(t *testing.T) {
	each(t, everyWrapper, defaults, func(t *testing.T, r *rig) {
		equal(t, "outside a reconcile", throttle.Note(t.Context(), errRefused), false)
		r.handle = func(ctx context.Context, err error) error {
			equal(t, "no error", throttle.Note(ctx, nil), false)
			equal(t, err.Error(), throttle.Note(ctx, err), errors.Is(err, errRefused))
			return nil
		}
		r.start("c", 1, script(errRefused, errOrdinary)).add("k")
		pass(time.Hour)
		equal(t, "runs", len(r.ran("k")), 2)
	})
}

func TestGuardsInsideEachOtherCountACallOnce(t *testing.T) {
	once(t, ceiling(1, 1), func(t *testing.T, r *rig) {
		r.follow(outage.until(callTime))
		client := &http.Client{Transport: wrappers.Transport(r.Throttle, wrappers.Transport(r.Throttle, r.server))}
		r.start("c", 1, func(ctx context.Context, key string) error {
			return r.Do(ctx, apiHost, func(ctx context.Context) error { return fetch(client, request(ctx, http.MethodGet, apiHost, key)) })
		}).add(keys(10, "k")...)
		r.finishes(t, "k", 12*time.Second)
		equal(t, "refusals", r.upstream(apiHost).Refusals, 1)
	})
}

func TestWithUpstreamNamesARequestsUpstream(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(outage)
		byQuery := wrappers.WithUpstream(func(req *http.Request) string { return req.URL.RawQuery })
		client := &http.Client{Transport: wrappers.Transport(r.Throttle, r.server, byQuery)}
		for query, name := range map[string]string{"blue": "blue", "green": "green", "": apiHost} {
			equal(t, "error", fetch(client, request(t.Context(), http.MethodGet, apiHost, "?"+query)), errRefused)
			equal(t, "refusals by "+name, r.upstream(name).Refusals, 1)
		}
	})
}

func TestSpellingsOfAHostAgree(t *testing.T) {
	for name, host := range map[string]string{
		"quay.io:443":     "Quay.io",
		"quay.io":         "quay.io:443",
		"docker.io":       "index.docker.io",
		"index.docker.io": "registry-1.docker.io",
	} {
		each(t, guarded, throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{name: {QPS: 2}}}, func(t *testing.T, r *rig) {
			for range 5 {
				must(0, r.get(t.Context(), host, "v2"))
			}
			equal(t, "time for five requests under "+name, r.now().Round(time.Millisecond), 2*time.Second+callTime)
		})
	}
}

func TestANetworkErrorDoesNotCloseTheBreaker(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		r.follow(outage)
		client := &http.Client{Transport: wrappers.Transport(r.Throttle, roundTripper(func(req *http.Request) (*http.Response, error) {
			if r.now() > 10*time.Second {
				return nil, errOrdinary
			}
			return r.RoundTrip(req)
		}))}
		r.start("c", 10, func(ctx context.Context, key string) error {
			return fetch(client, request(ctx, http.MethodGet, apiHost, key))
		}).add(keys(20, "k")...)
		pass(time.Minute)
		equal(t, "a probe met the error", r.errorLines() > 0, true)
		equal(t, "state", r.upstream(apiHost).State, throttle.Open)
	})
}

type closeRecorder struct {
	io.Reader
	closed bool
}

func (c *closeRecorder) Close() error { c.closed = true; return nil }

// net/http asks a RoundTripper to close the body, also when it returns an error.
func TestARequestThatIsHeldBackHasItsBodyClosed(t *testing.T) {
	once(t, ceiling(0.001, 1), func(t *testing.T, r *rig) {
		must(0, r.call(t.Context(), "takes the token"))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		body := &closeRecorder{Reader: strings.NewReader("layer")}
		err := r.send(must(http.NewRequestWithContext(ctx, http.MethodPut, "https://"+apiHost, body)))
		equal(t, "held back", breaker.Classify(err).Local, true)
		equal(t, "body closed", body.closed, true)
	})
}

func TestAnErrorInReadingAResponseReachesTheCaller(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		client := &http.Client{Transport: wrappers.Transport(r.Throttle, roundTripper(func(*http.Request) (*http.Response, error) {
			body := io.MultiReader(strings.NewReader("part"), iotest.ErrReader(errOrdinary))
			return &http.Response{StatusCode: http.StatusForbidden, Body: io.NopCloser(body)}, nil
		}))}
		equal(t, "the error is kept", errors.Is(fetch(client, request(t.Context(), http.MethodGet, apiHost, "")), errOrdinary), true)
	})
}

func TestTheContextOfAnEndedInnerCallDoesNotPanic(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		defer func() { equal(t, "panic", recover(), nil) }()
		_ = r.Do(context.Background(), apiHost, func(ctx context.Context) error {
			var kept context.Context // as a lazy image or a token source keeps it
			_ = r.Do(ctx, apiHost, func(ctx context.Context) error { kept = ctx; return nil })
			return r.call(kept, "k")
		})
	})
}
