package clients

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/hashicorp/go-retryablehttp"
	"golang.org/x/time/rate"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// A wiring returns one object's call. With a nil Throttle it uses the client as it comes, and none of the recipe.
type wiring func(t *testing.T, th *throttle.Throttle, upstream http.RoundTripper) func(object string) call

var wirings = map[string]wiring{
	"go-containerregistry": func(t *testing.T, th *throttle.Throttle, upstream http.RoundTripper) func(string) call {
		replace(t, &remote.DefaultTransport, upstream)
		return func(object string) call {
			repository, err := name.NewRepository("registry.test/" + object)
			must(t, err)
			return func(ctx context.Context) error {
				if th == nil {
					return errorOf(remote.List(repository, remote.WithContext(ctx)))
				}
				return errorOf(remote.List(repository, RegistryOptions(ctx, wrappers.Transport(th, remote.DefaultTransport))...))
			}
		}
	},
	"azcore": func(t *testing.T, th *throttle.Throttle, upstream http.RoundTripper) func(string) call {
		replace(t, &http.DefaultTransport, upstream)
		options := policy.ClientOptions{Transport: &http.Client{}}
		if th != nil {
			options = AzureOptions(th)
		}
		return func(object string) call {
			read, _ := azureCalls("https://azure.test/"+object, options)
			return read
		}
	},
	"go-retryablehttp": func(_ *testing.T, th *throttle.Throttle, upstream http.RoundTripper) func(string) call {
		c := retryablehttp.NewClient()
		c.Logger, c.HTTPClient.Transport = nil, upstream
		if th != nil {
			ThrottleRetryable(th, c)
		}
		return func(object string) call {
			read, _ := retryableCalls(c, "https://vault.test/"+object)
			return read
		}
	},
}

// replace changes a default transport until the test ends. The test must not be parallel.
func replace(t *testing.T, transport *http.RoundTripper, with http.RoundTripper) {
	before := *transport
	*transport = with
	t.Cleanup(func() { *transport = before })
}

// Flux counts a requested scan as handled, and alerts, even if the attempt failed. So a requeue
// mends nothing there, and only the client's own retries get a refused scan through.
func TestARecipeLosesNoMoreScansThanStock(t *testing.T) {
	for client, wire := range wirings {
		for _, hint := range []int{0, 1} {
			t.Run(fmt.Sprintf("%s/Retry-After=%d", client, hint), func(t *testing.T) {
				stock := scanAll(t, wire, hint, nil)
				if stock.refusals == 0 {
					t.Fatal("stock never met the limit")
				}
				slowest := stock.took + stock.took/4
				if got := scanAll(t, wire, hint, &throttle.Options{}); got.lost > stock.lost || got.took > slowest {
					t.Errorf("throttled: %+v, want no worse than stock's %+v", got, stock)
				}
				// An observed run is one more run of stock, and the clients' jitter has no seed to set.
				const byChance = 12
				if got := scanAll(t, wire, hint, &throttle.Options{Observe: true}); got.lost > stock.lost+byChance || got.took > slowest {
					t.Errorf("observing: %+v, want about stock's %+v", got, stock)
				}
			})
		}
	}
}

type scans struct {
	lost, refusals int
	took           time.Duration
}

// scanAll asks four workers for one scan of each of 200 objects, at an upstream that allows 8 requests a second.
func scanAll(t *testing.T, wire wiring, hint int, o *throttle.Options) (s scans) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		limit := rate.NewLimiter(8, 20)
		upstream := sender(func(req *http.Request) (*http.Response, error) {
			time.Sleep(20 * time.Millisecond)
			mu.Lock()
			defer mu.Unlock()
			w := httptest.NewRecorder()
			if limit.Allow() {
				reply(http.StatusOK, "{}")(w, req)
			} else {
				s.refusals++
				if hint > 0 {
					w.Header().Set("Retry-After", strconv.Itoa(hint))
				}
				w.WriteHeader(http.StatusTooManyRequests)
			}
			resp := w.Result()
			resp.Request = req
			return resp, nil
		})

		var th *throttle.Throttle
		if o != nil {
			th = newThrottle(t, *o)
		}
		callOf := wire(t, th, upstream)
		keys, requested := make([]ctrl.Request, 200), map[string]call{}
		for i := range keys {
			keys[i].Name = fmt.Sprint("app-", i)
			requested[keys[i].Name] = callOf(keys[i].Name)
		}
		began, done := time.Now(), make(chan struct{})
		scan := reconcile.Func(func(ctx context.Context, key ctrl.Request) (ctrl.Result, error) {
			mu.Lock()
			c := requested[key.Name]
			mu.Unlock()
			if c == nil {
				return ctrl.Result{}, nil
			}
			err := c(ctx)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				s.lost++
			}
			if delete(requested, key.Name); len(requested) == 0 {
				s.took = time.Since(began)
				close(done)
			}
			return ctrl.Result{}, err
		})
		reconcileKeys(t, th, controller.Options{Reconciler: scan, MaxConcurrentReconciles: 4}, keys, time.Hour, done)
	})
	return s
}
