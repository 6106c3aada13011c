package recipes

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// repository is an object like Flux's ImageRepository.
type repository struct {
	host     string
	deleting bool

	// A scan is requested until an attempt has handled it, and that attempt is never repeated.
	requested, failed bool
	waitingFor        string // stands for an Event
	scanned, gone     time.Time
}

// scanner is a controller like Flux's image-reflector. Its map stands for the API server.
type scanner struct {
	scan      func(ctx context.Context, host string) error
	isRefusal func(error) bool

	mu           sync.Mutex
	repositories map[string]repository
}

// options is the first half of the recipe. An attempt that never starts cannot fail.
func (s *scanner) options() []wrappers.Option[ctrl.Request] {
	return []wrappers.Option[ctrl.Request]{
		// A key waits for its own registry before it starts, and for no other.
		wrappers.WithUpstreamOf(func(req ctrl.Request) string { return s.get(req).host }),
		// A deletion needs no registry.
		wrappers.WithUrgent(func(req ctrl.Request) bool { return s.get(req).deleting }),
		// The reconciler does not run for a key that waits, so this tells the object's owner.
		wrappers.WithOnHold(func(req ctrl.Request, hold wrappers.Hold) {
			s.update(req, func(r *repository) { r.waitingFor = hold.Upstream })
		}),
	}
}

// isRefusal is the second half. Unlike throttle.Note, it also works while observing and with a nil Throttle.
func isRefusal(err error) bool { return breaker.Classify(err).Throttled }

func (s *scanner) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	object := s.get(req)
	if object.deleting {
		s.update(req, func(r *repository) { r.gone = time.Now() })
		return ctrl.Result{}, nil
	}
	if !object.requested {
		return ctrl.Result{}, nil
	}
	err := s.scan(ctx, object.host)
	if s.isRefusal(err) {
		// Nothing is written, so no alert is sent, and the request stands when the key runs again.
		return ctrl.Result{}, err
	}
	s.update(req, func(r *repository) {
		r.requested, r.failed = false, err != nil
		if err == nil {
			r.scanned = time.Now()
		}
	})
	return ctrl.Result{}, err
}

func (s *scanner) get(req ctrl.Request) repository {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.repositories[req.Name]
}

func (s *scanner) update(req ctrl.Request, change func(*repository)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.repositories[req.Name]
	change(&r)
	s.repositories[req.Name] = r
}

const (
	healthyHost, troubledHost = "healthy.example", "troubled.example"
	outage                    = 5 * time.Minute
)

// newScanner has a scan requested for each of 100 objects, every other one at a registry that begins with an outage.
func newScanner(th *throttle.Throttle) (*scanner, []ctrl.Request) {
	began := time.Now()
	s := &scanner{isRefusal: isRefusal, repositories: map[string]repository{}}
	s.scan = func(ctx context.Context, host string) error {
		return th.Do(ctx, host, func(context.Context) error {
			time.Sleep(50 * time.Millisecond)
			if host == troubledHost && time.Since(began) < outage {
				return errors.New("429 Too Many Requests")
			}
			return nil
		})
	}
	var names []string
	for i := range 50 {
		for _, host := range []string{troubledHost, healthyHost} {
			name := fmt.Sprint(host, "-", i)
			names = append(names, name)
			s.repositories[name] = repository{host: host, requested: true}
		}
	}
	return s, requests(names...)
}

// losses counts the objects that are marked failed, and those that exist and were never scanned.
func (s *scanner) losses(keys []ctrl.Request) (failed, unscanned int) {
	for _, key := range keys {
		r := s.get(key)
		if r.failed {
			failed++
		}
		if r.scanned.IsZero() && !r.deleting {
			unscanned++
		}
	}
	return failed, unscanned
}

func TestAnOutageFailsNoObjectAndLosesNoScan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		th := newThrottle(t, throttle.Options{})
		s, keys := newScanner(th)
		events := start(t, th, "scan", s.Reconcile, keys, s.options()...)

		time.Sleep(10 * time.Second)
		for _, key := range keys {
			r := s.get(key)
			if r.host == healthyHost && r.scanned.IsZero() {
				t.Errorf("%s has waited 10 s for another registry's outage", key)
			}
			if r.host == troubledHost && r.waitingFor != troubledHost {
				t.Errorf("%s does not say what it waits for", key)
			}
		}

		time.Sleep(outage / 2)
		doomed := []ctrl.Request{keys[0], keys[20], keys[40], keys[60], keys[80]}
		for _, key := range doomed {
			s.update(key, func(r *repository) { r.deleting = true })
			events.Add(key)
		}
		time.Sleep(time.Second)
		for _, key := range doomed {
			if s.get(key).gone.IsZero() {
				t.Errorf("the deletion of %s waits for its registry", key)
			}
		}

		time.Sleep(outage)
		if failed, unscanned := s.losses(keys); failed > 0 || unscanned > 0 {
			t.Errorf("%d objects failed and %d scans are lost, want none", failed, unscanned)
		}
	})
}

func TestTheRecipeLosesNoScanWhileObserving(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		th := newThrottle(t, throttle.Options{Observe: true})
		s, keys := newScanner(th)
		start(t, th, "scan", s.Reconcile, keys, s.options()...)
		time.Sleep(time.Hour)
		if failed, unscanned := s.losses(keys); failed > 0 || unscanned > 0 {
			t.Errorf("%d objects failed and %d scans are lost, want none", failed, unscanned)
		}
	})
}

// The throttle has to try some keys to learn of an outage, and of its end.
func TestTheOptionsAloneStillLoseScans(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		th := newThrottle(t, throttle.Options{})
		s, keys := newScanner(th)
		s.isRefusal = func(error) bool { return false }
		start(t, th, "scan", s.Reconcile, keys, s.options()...)
		time.Sleep(time.Hour)
		if failed, unscanned := s.losses(keys); failed == 0 || unscanned != failed {
			t.Errorf("%d objects failed and %d scans are lost, want a lost scan for each of several failures", failed, unscanned)
		}
	})
}
