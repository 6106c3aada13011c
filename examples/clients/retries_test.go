package clients

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-github/v93/github"
	"github.com/hashicorp/go-retryablehttp"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

func TestHowOftenAClientTriesARequestThatIsHeldBack(t *testing.T) {
	type connector = func(*testing.T, string, http.RoundTripper) (read, write call)
	for name, c := range map[string]struct {
		connect connector
		tries   int32
	}{
		"aws-sdk-go-v2":        {connectAWS, 1},
		"azcore":               {connectAzure, 1},
		"client-go":            {connectKubernetes, 1},
		"go-containerregistry": {connectRegistry, 1},
		"go-github": {func(t *testing.T, url string, transport http.RoundTripper) (read, write call) {
			return gitHubCalls(t, url, github.WithTransport(transport))
		}, 1},
		"aws-sdk-go":       {connectAWSv1, 4},
		"go-retryablehttp": {connectRetryable, 5},
	} {
		t.Run(name, func(t *testing.T) {
			var tries atomic.Int32
			holdBack := sender(func(req *http.Request) (*http.Response, error) {
				if req.URL.Path == pingPath {
					return http.DefaultTransport.RoundTrip(req)
				}
				tries.Add(1)
				return nil, &breaker.RefusedError{Upstream: "a.test"}
			})
			read, write := c.connect(t, serve(t, serveRegistry), holdBack)
			for kind, call := range map[string]call{"read": read, "write": write} {
				err := call(t.Context())
				if n := tries.Swap(0); n != c.tries {
					t.Errorf("the %s was tried %d times, want %d", kind, n, c.tries)
				}
				if signal := breaker.Classify(err); !signal.Throttled || !signal.Local {
					t.Errorf("the %s's error %q reads as %+v, want one that was held back", kind, err, signal)
				}
			}
		})
	}
}

// With no Transport, all that the throttle sees is the error that the reconciler returns.
func TestRetryablehttpHidesA429WithoutPassthroughErrorHandler(t *testing.T) {
	for name, c := range map[string]struct {
		handler retryablehttp.ErrorHandler
		seen    int
	}{
		"RetryMax 0 alone":             {nil, 0},
		"with PassthroughErrorHandler": {retryablehttp.PassthroughErrorHandler, 1},
	} {
		t.Run(name, func(t *testing.T) {
			client := newRetryable()
			client.RetryMax, client.ErrorHandler = 0, c.handler
			read, _ := retryableCalls(client, serve(t, refuseFirst("", reply(http.StatusOK, "{}"))))
			th, done := newThrottle(t, throttle.Options{}), make(chan struct{})
			reconcileUntil(t, th, done, func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
				err := read(ctx)
				if err == nil {
					close(done)
				}
				return ctrl.Result{}, err
			})
			if n := refusals(th); n != c.seen {
				t.Errorf("the throttle saw %d refusals, want %d", n, c.seen)
			}
		})
	}
}

func gitHubCalls(t *testing.T, url string, options ...github.ClientOptionsFunc) (read, write call) {
	url += "/"
	c, err := github.NewClient(append(options, github.WithURLs(&url, &url), github.WithAuthToken("fake"))...)
	must(t, err)
	read = func(ctx context.Context) error {
		_, _, err := c.Repositories.Get(ctx, "org", "app")
		return err
	}
	write = func(ctx context.Context) error {
		_, _, err := c.Repositories.CreateFork(ctx, "org", "app", github.CreateForkRequest{})
		return err
	}
	return read, write
}

// serveGitHub refuses one request, with no Retry-After and a quota that resets in an hour.
func serveGitHub(t *testing.T, remaining int, body string) (url string) {
	var refused atomic.Bool
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		if refused.Swap(true) {
			reply(http.StatusOK, "{}")(w, r)
			return
		}
		w.Header().Set("X-RateLimit-Limit", "5000")
		w.Header().Set("X-RateLimit-Remaining", strconv.Itoa(remaining))
		w.Header().Set("X-RateLimit-Reset", fmt.Sprint(time.Now().Add(time.Hour).Unix()))
		reply(http.StatusForbidden, body)(w, r)
	})
}

func TestGoGitHubWaitsOutASecondaryLimitUntilTheHourlyReset(t *testing.T) {
	const secondary = `{"message":"You have exceeded a secondary rate limit.",
		"documentation_url":"https://docs.github.com/rest/overview/rate-limits-for-the-rest-api#about-secondary-rate-limits"}`
	secondTry := func(options ...github.ClientOptionsFunc) error {
		read, _ := gitHubCalls(t, serveGitHub(t, 4000, secondary), options...)
		if err := read(t.Context()); !breaker.Classify(err).Throttled {
			t.Fatalf("the first try returned %v, want a refusal", err)
		}
		time.Sleep(2 * time.Millisecond)
		return read(t.Context())
	}
	err := secondTry()
	if limit, ok := errors.AsType[*github.AbuseRateLimitError](err); !ok || limit.GetRetryAfter() < 50*time.Minute {
		t.Errorf("by default the second try returned %v, want the client to refuse for an hour", err)
	}
	if err := secondTry(github.WithMaxSecondaryRateLimitRetryAfterDuration(time.Millisecond)); err != nil {
		t.Errorf("with the option the second try returned %v, want it served", err)
	}
}

func TestAGoGitHubClientRemembersASpentQuota(t *testing.T) {
	url := serveGitHub(t, 0, `{"message":"API rate limit exceeded"}`)
	read, _ := gitHubCalls(t, url)
	for try := range 2 { // the server would serve the second
		if err := read(t.Context()); !breaker.Classify(err).Throttled {
			t.Errorf("try %d returned %v, want a refusal", try, err)
		}
	}
	other, _ := gitHubCalls(t, url)
	must(t, other(t.Context()))
}
