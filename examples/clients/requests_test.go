package clients

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httputil"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/httpcache"
)

// Some clients' GetBody returns the reader that is being sent, or closes it. A transport
// that so much as looks at a body empties their writes.
func TestTheServerReceivesTheSameBytesAsWithoutTransport(t *testing.T) {
	for name, s := range sdks {
		for _, write := range []bool{false, true} {
			for _, refused := range []int{0, 1} {
				t.Run(fmt.Sprintf("%s/write=%t/429s=%d", name, write, refused), func(t *testing.T) {
					want := receivedFrom(t, s, nil, http.DefaultTransport, write, refused)
					th := newThrottle(t, throttle.Options{})
					got := receivedFrom(t, s, th, wrappers.Transport(th, http.DefaultTransport), write, refused)
					if !slices.Equal(got, want) {
						t.Errorf("the server received\n%q\nand without Transport\n%q", got, want)
					}
					if n := strings.Count(strings.Join(got, ""), payload); write && n != 1+refused {
						t.Errorf("the payload arrived %d times, want %d: %q", n, 1+refused, got)
					}
					if n := refusals(th); n != refused {
						t.Errorf("the throttle saw %d refusals, want %d", n, refused)
					}
				})
			}
		}
	}
}

func TestTheServerReceivesTheSameBytesAsWithoutTheHTTPCache(t *testing.T) {
	for name, s := range sdks {
		for _, write := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/write=%t", name, write), func(t *testing.T) {
				th := newThrottle(t, throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{"*": {Reuse: time.Hour}}})
				cache := httpcache.New(th, http.DefaultTransport)
				defer cache.Close()
				want, got := receivedFrom(t, s, nil, http.DefaultTransport, write, 1), receivedFrom(t, s, th, cache, write, 1)
				if !slices.Equal(got, want) {
					t.Errorf("the server received\n%q\nand without the cache\n%q", got, want)
				}
			})
		}
	}
}

// varying matches what differs between two runs of one client: the port, and AWS's clock,
// request ids and signatures.
var varying = regexp.MustCompile(`127\.0\.0\.1:\d+|\d{8}T\d{6}Z|fake/\d{8}|Invocation-Id: \S+|Signature=\w+`)

// receivedFrom makes one read or write in a reconcile, and returns the requests as they
// reached the server. A nil th leaves the library out.
func receivedFrom(t *testing.T, s sdk, th *throttle.Throttle, transport http.RoundTripper, write bool, refuse int) []string {
	var mu sync.Mutex
	var received []string
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		dump, err := httputil.DumpRequest(r, true)
		if err != nil {
			t.Errorf("reading %s %s: %v", r.Method, r.URL, err)
		}
		if r.URL.Path == pingPath { // the client races two of these, and may cancel one
			return
		}
		received = append(received, varying.ReplaceAllString(string(dump), "*"))
		if refuse == 0 || write && !strings.Contains(string(dump), payload) {
			s.serve(w, r)
			return
		}
		refuse--
		w.Header().Set("Retry-After", "0") // client-go retries only if there is one
		reply(http.StatusTooManyRequests, s.refusal)(w, r)
	})

	c, writeCall := s.connect(t, url, transport)
	if write {
		c = writeCall
	}
	// A refused write brings its key back even if the client's own retry was served.
	var once sync.Once
	done := make(chan struct{})
	reconcileUntil(t, th, done, func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
		once.Do(func() {
			defer close(done)
			if err := c(ctx); err != nil {
				t.Errorf("with Transport=%t: %v", th != nil, err)
			}
		})
		return ctrl.Result{}, nil
	})
	mu.Lock()
	defer mu.Unlock()
	return received
}
