package clients

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	if err := isolateAWS(); err != nil {
		log.Fatal(err)
	}
	goleak.VerifyTestMain(m)
}

// isolateAWS keeps the SDKs away from the developer's accounts and from the metadata service.
func isolateAWS() error {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "AWS_") {
			if err := os.Unsetenv(name); err != nil {
				return err
			}
		}
	}
	for name, value := range map[string]string{
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
		"AWS_ACCESS_KEY_ID": "fake", "AWS_SECRET_ACCESS_KEY": "fake", "AWS_REGION": "test",
	} {
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	return nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newThrottle(t *testing.T, o throttle.Options) *throttle.Throttle {
	t.Helper()
	o.Registerer = prometheus.NewRegistry()
	th, err := throttle.New(o)
	must(t, err)
	return th
}

// refusals is the number that th has seen, over all upstreams.
func refusals(th *throttle.Throttle) (n int) {
	for _, u := range th.Status().Upstreams {
		n += int(u.Refusals)
	}
	return n
}

// call is one use of a client.
type call func(context.Context) error

// reconcileUntil gives one key to a throttled controller, with no later event, and
// stops the controller once done is closed.
func reconcileUntil(t *testing.T, th *throttle.Throttle, done <-chan struct{}, r reconcile.Func) {
	t.Helper()
	reconcileKeys(t, th, controller.Options{Reconciler: r}, []ctrl.Request{{}}, time.Minute, done)
}

// reconcileKeys is reconcileUntil for any keys and options. A nil th leaves the library out.
func reconcileKeys(t *testing.T, th *throttle.Throttle, o controller.Options, keys []ctrl.Request, patience time.Duration, done <-chan struct{}) {
	t.Helper()
	o.SkipNameValidation = new(true)
	o, _ = wrappers.Controller(th, "clients", o, nil)
	c, err := controller.NewUnmanaged("clients", o)
	must(t, err)
	must(t, c.Watch(source.Func(func(_ context.Context, q workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
		for _, key := range keys {
			q.Add(key)
		}
		return nil
	})))
	ctx, stop := context.WithTimeout(t.Context(), patience)
	defer stop()
	stopped := make(chan error)
	go func() { stopped <- c.Start(ctx) }()
	select {
	case <-done:
	case <-ctx.Done():
		t.Errorf("the work was not done within %v", patience)
	}
	stop()
	must(t, <-stopped)
}

// run is one reconcile, and what its call returned.
type run struct {
	began time.Time
	err   error
}

// runUntilServed reconciles a key until c succeeds. The reconciler returns nil whatever
// happens, so only the throttle can bring the key back.
func runUntilServed(t *testing.T, th *throttle.Throttle, c call) (runs []run) {
	t.Helper()
	done := make(chan struct{})
	finish := sync.OnceFunc(func() { close(done) })
	reconcileUntil(t, th, done, func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
		began := time.Now()
		err := c(ctx)
		runs = append(runs, run{began, err})
		if err == nil {
			finish()
		}
		return ctrl.Result{}, nil
	})
	return runs
}

// retryAfter is the wait that the recipes' servers ask for.
const retryAfter = time.Second

// checkComesBack wants c to be refused once, the throttle to count that, and the key to
// run again after the wait that was asked for.
func checkComesBack(t *testing.T, th *throttle.Throttle, c call) {
	t.Helper()
	runs := runUntilServed(t, th, c)
	if len(runs) != 2 || runs[0].err == nil || runs[1].err != nil {
		t.Fatalf("the runs were %+v, want one that is refused and one that is served", runs)
	}
	if gap := runs[1].began.Sub(runs[0].began); gap < retryAfter {
		t.Errorf("the key came back after %v, want at least %v", gap, retryAfter)
	}
	if n := refusals(th); n != 1 {
		t.Errorf("the throttle saw %d refusals, want 1", n)
	}
}

// checkRetriesItself wants c to be refused once and to succeed all the same, and the throttle to count the refusal.
func checkRetriesItself(t *testing.T, th *throttle.Throttle, c call) {
	t.Helper()
	if runs := runUntilServed(t, th, c); len(runs) == 0 || runs[0].err != nil {
		t.Errorf("the runs were %+v, want the first to be served", runs)
	}
	if n := refusals(th); n != 1 {
		t.Errorf("the throttle saw %d refusals, want 1", n)
	}
}

// refuseFirst answers the first request with a 429 that has the given body and asks for
// retryAfter. It leaves the rest to next.
func refuseFirst(body string, next http.HandlerFunc) http.HandlerFunc {
	var refused atomic.Bool
	return func(w http.ResponseWriter, r *http.Request) {
		if refused.Swap(true) {
			next(w, r)
			return
		}
		w.Header().Set("Retry-After", fmt.Sprint(retryAfter.Seconds()))
		reply(http.StatusTooManyRequests, body)(w, r)
	}
}

func reply(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body) // a client that has gone fails its own test
	}
}

// serve runs a server on loopback until the test ends, and returns its URL.
func serve(t *testing.T, h http.HandlerFunc) string {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}
