package lease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	"golang.org/x/time/rate"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/reconcilethrottle/reconcile-throttle/internal/leasetest"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	errRefused   = errors.New("toomanyrequests")
	errOneMinute = errors.New("429 Too Many Requests, retry after 60s")
)

// tenantSize is the number of keys in a tenant. Those that add makes are all in the first.
const tenantSize = 1_000_000

// fleet is replicas, their API server, and the upstream that they share.
type fleet struct {
	*testing.T
	server   *leasetest.Server
	replicas []*replica

	mu     sync.Mutex
	answer func(key int) error
}

func inFleet(t *testing.T, test func(*fleet)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{T: t, server: leasetest.NewServer(10 * time.Millisecond), answer: func(int) error { return nil }}
		test(f)
		for _, r := range f.replicas {
			r.kill()
		}
		time.Sleep(time.Second) // for the last watch event
	})
}

func (f *fleet) answers(answer func(key int) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.answer = answer
}

// refuseOnce has a replica be told to wait a minute, in a call that is no key's.
func (f *fleet) refuseOnce(r *replica) {
	_ = r.Do(f.Context(), "default", func(context.Context) error { return errOneMinute })
}

func (f *fleet) store(state string) {
	meta := metav1.ObjectMeta{Name: "registry", Annotations: map[string]string{annotation: state}}
	if _, err := f.server.Create(f.Context(), &coordinationv1.Lease{ObjectMeta: meta}, metav1.CreateOptions{}); err != nil {
		f.Fatal(err)
	}
}

func (f *fleet) stored() string {
	lease, err := f.server.Get(f.Context(), "registry", metav1.GetOptions{})
	if err != nil {
		f.Fatal(err)
	}
	return lease.Annotations[annotation]
}

func (f *fleet) writes() int { return f.server.Calls("create") + f.server.Calls("update") }

func (f *fleet) between(what string, got, low, high int) {
	f.Helper()
	if got < low || got > high {
		f.Errorf("%s: got %d, want from %d to %d", what, got, low, high)
	}
}

// replica is one process with a plain client-go loop.
type replica struct {
	*throttle.Throttle
	queue wrappers.ReportingQueue[int]
	kill  func()
	added int

	mu    sync.Mutex
	sent  []time.Duration
	keys  []int // that those calls were for
	lines []string
}

func (f *fleet) start(readOnly bool) *replica {
	r := &replica{}
	log := funcr.New(func(_, line string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.lines = append(r.lines, line)
	}, funcr.Options{})
	r.Throttle, _ = throttle.New(throttle.Options{Logger: log, Registerer: prometheus.NewRegistry()})
	ctx, cancel := context.WithCancel(context.Background())
	sharer, err := New(ctx, r.Throttle, f.server, Options{Namespace: "operators", Name: "registry", ReadOnly: readOnly})
	if err != nil {
		f.Fatal(err)
	}
	r.queue = wrappers.Queue(r.Throttle, "c", workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedItemBasedRateLimiter[int]()),
		wrappers.WithTenant(func(key int) string { return fmt.Sprint(key / tenantSize) }))
	var running sync.WaitGroup
	running.Go(func() {
		if err := sharer.Start(ctx); err != nil {
			f.Error(err)
		}
	})
	running.Go(func() {
		for key, shutdown := r.queue.Get(); !shutdown; key, shutdown = r.queue.Get() {
			if ctx.Err() == nil {
				r.queue.Report(key, f.call(r, key))
			}
			r.queue.Done(key)
		}
	})
	r.kill = func() { cancel(); r.queue.ShutDown(); running.Wait() }
	f.replicas = append(f.replicas, r)
	return r
}

func (f *fleet) call(r *replica, key int) error {
	r.mu.Lock()
	r.sent = append(r.sent, time.Since(epoch))
	r.keys = append(r.keys, key)
	r.mu.Unlock()
	time.Sleep(10 * time.Millisecond)
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.answer(key)
}

func (r *replica) add(n int) {
	for range n {
		r.added++
		r.queue.Add(r.added)
	}
}

func (r *replica) calls() []time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.sent)
}

func (r *replica) logged(text string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Count(strings.Join(r.lines, "\n"), text)
}

func TestATripHoldsTheOthersAndTheyResumeApart(t *testing.T) {
	inFleet(t, func(f *fleet) {
		first := f.start(false)
		for i := range 10 {
			f.start(i%2 == 0)
		}
		time.Sleep(time.Second)
		f.refuseOnce(first)
		time.Sleep(2 * time.Second)
		for _, r := range f.replicas[1:] {
			r.add(1)
		}
		time.Sleep(2 * time.Minute)
		var resumed []time.Duration
		for _, r := range f.replicas[1:] {
			f.between("second of a replica's first call", int(r.calls()[0].Seconds()), 61, 68)
			resumed = append(resumed, r.calls()[0])
		}
		f.between("milliseconds over which they resume", int((slices.Max(resumed) - slices.Min(resumed)).Milliseconds()), 500, 7000)
		f.between("writes", f.writes(), 1, 1)
	})
}

func TestAHealthyFleetWritesNothing(t *testing.T) {
	inFleet(t, func(f *fleet) {
		for range 3 {
			f.start(false).add(100)
		}
		time.Sleep(time.Hour)
		f.between("writes", f.writes(), 0, 0)
		f.between("reads", f.server.Calls("get")+f.server.Calls("watch"), 9, 9)
	})
}

func TestAFollowerCannotStallTheOthers(t *testing.T) {
	inFleet(t, func(f *fleet) {
		tenant, other := f.start(true), f.start(false)
		f.refuseOnce(tenant)
		time.Sleep(5 * time.Second)
		other.add(5)
		time.Sleep(time.Second)
		f.between("calls by the other", len(other.calls()), 5, 5)
		f.between("writes", f.writes(), 0, 0)
	})
}

func TestTheRateIsSharedOutAndADeadReplicasShareReturns(t *testing.T) {
	inFleet(t, func(f *fleet) {
		limiter, served, refused := rate.NewLimiter(8, 16), 0, 0
		f.answers(func(int) error {
			if !limiter.Allow() {
				refused++
				return errRefused
			}
			served++
			return nil
		})
		minute := func() (int, int) {
			f.mu.Lock()
			served, refused = 0, 0
			f.mu.Unlock()
			time.Sleep(time.Minute)
			f.mu.Lock()
			defer f.mu.Unlock()
			return served, refused
		}
		for range 4 {
			f.start(false).add(10_000)
		}
		time.Sleep(2 * time.Minute)
		before := len(f.replicas[0].calls())
		ok, bad := minute()
		f.between("served in a minute", ok, 400, 500)
		f.between("refused in a minute", bad, 0, 30)
		f.between("one replica's part", len(f.replicas[0].calls())-before, 80, 160)

		for _, r := range f.replicas[1:] {
			r.kill()
		}
		time.Sleep(3 * time.Minute)
		ok, _ = minute()
		f.between("served in a minute to the survivor", ok, 400, 500)
	})
}

func TestARestartStartsFromTheStoredState(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.store(fixture(t))
		time.Sleep(30 * time.Second)
		r := f.start(false)
		r.add(20)
		time.Sleep(80 * time.Second)
		f.between("second of the first call", int(r.calls()[0].Seconds()), 90, 97)
		f.between("calls in 20 s at half a call a second", len(r.calls()), 6, 11)
	})
}

func TestAStandbyKeepsTheRateUntilItHasWork(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.store(`{"version":1,"upstreams":{"default":{"at":"2000-01-01T00:00:00Z","qps":10,"climbSeconds":4}}}`)
		r := f.start(false)
		time.Sleep(2 * time.Minute)
		r.add(100)
		time.Sleep(time.Second)
		f.between("calls in its first second", len(r.calls()), 9, 12)
	})
}

func TestOldStateExpires(t *testing.T) {
	for state, age := range map[string]time.Duration{
		fixture(t): 15 * time.Minute,
		`{"version":1,"upstreams":{"default":{"at":"2000-01-01T00:00:00Z","open":true,"holdSeconds":1e9,"climbSeconds":1e9}}}`: 4 * time.Hour,
	} {
		inFleet(t, func(f *fleet) {
			f.store(state)
			time.Sleep(age)
			r := f.start(false)
			r.add(20)
			time.Sleep(time.Second)
			f.between("calls", len(r.calls()), 20, 20)
		})
	}
}

func TestNoStateStallsBeyondTheLongestHint(t *testing.T) {
	for _, fields := range []string{
		`"at":"2000-01-01T00:00:00Z","open":true,"holdSeconds":1e300`,
		`"at":"2000-01-01T00:59:00Z","open":true,"holdSeconds":3600,"qps":0.001`,
		`"at":"9999-01-01T00:00:00Z","open":true,"holdSeconds":60`,
		`"at":"2000-01-01T00:00:00Z","holdSeconds":3599,"qps":1e-300,"climbSeconds":1e300`,
		`"at":"2000-01-01T00:00:00Z","qps":1e300`,
	} {
		inFleet(t, func(f *fleet) {
			f.store(`{"version":1,"upstreams":{"default":{` + fields + `}}}`)
			r := f.start(false)
			r.add(1)
			time.Sleep(time.Hour + time.Second)
			f.between("calls after an hour with "+fields, len(r.calls()), 1, 1)
		})
	}
}

func TestALiveRecordIsObeyedWhateverItsWritersClockSays(t *testing.T) {
	for _, at := range []string{"1999-12-31T23:30:00Z", "2000-01-01T00:30:00Z"} {
		inFleet(t, func(f *fleet) {
			r := f.start(false)
			time.Sleep(time.Second)
			f.store(`{"version":1,"upstreams":{"default":{"at":"` + at + `","open":true,"holdSeconds":60}}}`)
			time.Sleep(time.Second)
			r.add(1)
			time.Sleep(2 * time.Minute)
			f.between("second of the first call", int(r.calls()[0].Seconds()), 61, 67)
		})
	}
}

func TestUnusableStateIsIgnoredWithOneWarning(t *testing.T) {
	for state, kept := range map[string]bool{
		`{"version":1,"upstr`: false,
		`{"upstreams":{}}`:    false,
		`{"version":1,"upstreams":{"default":{"at":"2000-01-01T00:00:00Z","qps":-1}}}`: false,
		fixture(t) + strings.Repeat(" ", maxBytes):                                     false,
		`{"version":2,"upstreams":["of another shape"]}`:                               true,
	} {
		inFleet(t, func(f *fleet) {
			f.store(state)
			r := f.start(false)
			r.add(1)
			time.Sleep(time.Second)
			f.refuseOnce(r)
			time.Sleep(5 * time.Second)
			f.between("calls", len(r.calls()), 1, 1)
			f.between("warnings", r.logged(unusable), 1, 1)
			if (f.stored() == state) != kept {
				f.Errorf("%.50s became %.50s", state, f.stored())
			}
		})
	}
}

func TestEachReplicaCarriesOnAloneAndSaysSoOnce(t *testing.T) {
	forbidden := apierrors.NewForbidden(coordinationv1.Resource("leases"), "registry", errors.New("no role"))
	all := []string{"get", "watch", "create", "update"}
	for name, c := range map[string]struct {
		err   error
		verbs []string
		line  string
	}{
		"down":            {errors.New("connection refused"), all, cannotRead},
		"hanging":         {context.DeadlineExceeded, all, cannotRead},
		"no RBAC":         {forbidden, all, cannotRead},
		"no write access": {forbidden, all[2:], cannotWrite},
	} {
		t.Run(name, func(t *testing.T) {
			inFleet(t, func(f *fleet) {
				f.server.Fail(c.err, c.verbs...)
				r, other := f.start(false), f.start(false)
				f.refuseOnce(r)
				r.add(3)
				time.Sleep(30 * time.Minute)
				f.between("calls", len(r.calls()), 3, 3)
				f.between("lines about the Lease", r.logged(`"lease"=`), 1, 1)
				f.between("of the expected kind", r.logged(c.line), 1, 1)
				f.between("attempts to watch", f.server.Calls("watch"), 2, 2*60)

				f.server.Fail(nil, all...)
				time.Sleep(2 * time.Minute)
				f.refuseOnce(r)
				time.Sleep(2 * time.Second)
				if state := other.Status().Upstreams[0].State; state != throttle.Open {
					f.Errorf("after the recovery, the other replica is %s", state)
				}
			})
		})
	}
}

func TestADeletedLeaseIsMadeAgainWhenThereIsNews(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.store("")
		r := f.start(false)
		time.Sleep(time.Second)
		if err := f.server.Delete(f.Context(), "registry", metav1.DeleteOptions{}); err != nil {
			f.Fatal(err)
		}
		time.Sleep(time.Minute)
		f.between("lines", r.logged(deleted), 1, 1)
		f.refuseOnce(r)
		time.Sleep(time.Second)
		f.between("records", strings.Count(f.stored(), `"open":true`), 1, 1)
	})
}

func TestAnUpdateReachesWhatWasShared(t *testing.T) {
	const held, slow = `"open":true,"holdSeconds":3000,"qps":5`, `"qps":0.001,"climbSeconds":3600`
	for _, c := range []struct {
		fields string
		update throttle.Options
	}{
		{held, throttle.Options{BreakerMaxRetryAfter: 10 * time.Second}},
		{held, throttle.Options{BreakerDisabled: true}},
		{slow, throttle.Options{AdaptiveMinQPS: 5}},
		{slow, throttle.Options{AdaptiveDisabled: true}},
	} {
		inFleet(t, func(f *fleet) {
			f.store(`{"version":1,"upstreams":{"default":{"at":"2000-01-01T00:00:00Z",` + c.fields + `}}}`)
			r := f.start(true)
			r.add(10)
			time.Sleep(5 * time.Second)
			f.between("calls before the update", len(r.calls()), 0, 1)
			if err := r.Update(c.update); err != nil {
				f.Fatal(err)
			}
			time.Sleep(20 * time.Second)
			f.between("calls after the update, with "+c.fields, len(r.calls()), 10, 10)
		})
	}
}

func TestAnIdleStandbyDoesNotStayOpen(t *testing.T) {
	inFleet(t, func(f *fleet) {
		leader, standby := f.start(false), f.start(false)
		f.refuseOnce(leader)
		for _, want := range []throttle.State{throttle.Open, throttle.Limited} {
			time.Sleep(55 * time.Second)
			if state := standby.Status().Upstreams[0].State; state != want {
				f.Errorf("after %v the standby is %s, want %s", time.Since(epoch), state, want)
			}
		}
	})
}

func TestALateWriteDoesNotStartTheCooldownAgain(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.server.Fail(errors.New("etcdserver: request timed out"), "create")
		r, other := f.start(false), f.start(false)
		f.refuseOnce(r)
		time.Sleep(70 * time.Second)
		f.server.Fail(nil, "create")
		for failed := f.writes(); f.writes() == failed; {
			time.Sleep(time.Second)
		}
		time.Sleep(time.Second)
		other.add(1)
		time.Sleep(5 * time.Second)
		f.between("calls by the other", len(other.calls()), 1, 1)
	})
}

func TestARefusalJustBeforeShutdownIsStored(t *testing.T) {
	inFleet(t, func(f *fleet) {
		r := f.start(false)
		time.Sleep(time.Second)
		f.refuseOnce(r)
		time.Sleep(11 * time.Millisecond)
		r.kill()
		next := f.start(false)
		next.add(1)
		time.Sleep(55 * time.Second)
		f.between("calls by the next process", len(next.calls()), 0, 0)
	})
}

func TestWatchesThatAreCutShortStayPrompt(t *testing.T) {
	inFleet(t, func(f *fleet) {
		r := f.start(true)
		for range 10 {
			time.Sleep(30 * time.Second)
			f.server.Fail(errors.New("cut by a proxy"), "watch")
			f.server.Fail(nil, "watch")
		}
		f.store(`{"version":1,"upstreams":{"default":{"at":"2000-01-01T00:05:00Z","open":true,"holdSeconds":60}}}`)
		time.Sleep(2 * time.Second)
		r.add(1)
		time.Sleep(time.Second)
		f.between("calls", len(r.calls()), 0, 0)
	})
}

func TestBadArguments(t *testing.T) {
	_, err := New(t.Context(), nil, nil, Options{Name: "Not_A_Name"})
	for _, part := range []string{"client is nil", "bad Namespace", `bad Name "Not_A_Name"`} {
		if !strings.Contains(fmt.Sprint(err), part) {
			t.Errorf("the error does not mention %q: %v", part, err)
		}
	}
}
