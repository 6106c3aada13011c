package wrappers_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/imagecache"
)

var limitSeeds = flag.Uint64("limit-seeds", 100, "how many mixes of limits TestEveryDeclaredLimitHolds draws")

// TestEveryDeclaredLimitHolds draws a mix of limits and a fleet of unlike keys, plays them through
// real controllers, and checks each limit against what the reconcilers and the server saw.
//
// A seed fixes the limits, the keys and their events. It does not fix the order of goroutines
// that wake at the same instant, so a failing seed may need -count.
func TestEveryDeclaredLimitHolds(t *testing.T) {
	for seed := range *limitSeeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				plan := drawLimitPlan(seed)
				play := newLimitPlay(plan)
				defer play.stop() // after the checks, since a classic queue serves its backlog as it shuts down
				play.run(t)
				play.checkStarts(t)
				play.checkRequests(t)
				if t.Failed() {
					t.Log(plan)
				}
			})
		})
	}
}

// A limitPlay is one run of a plan.
type limitPlay struct {
	*limitPlan
	rig    *rig
	server *limitServer
	client *http.Client // with Transport
	images *imagecache.Cache[struct{}]
	// noContext stands for context.Background, but ends with the play, so that a deadlock fails only its seed.
	noContext context.Context
	end       context.CancelFunc

	mu             sync.Mutex
	attempts       []*limitAttempt   // in the order of their starts
	errors, echoes map[*limitKey]int // how many each key has had
}

// A limitAttempt is one run of a key.
type limitAttempt struct {
	key          *limitKey
	began, ended time.Duration
	refused      bool // one of its calls was refused or held back, even an optional one
	failed       bool // it returned an ordinary error
}

func newLimitPlay(plan *limitPlan) *limitPlay {
	p := &limitPlay{limitPlan: plan, rig: newRig(setup{}, plan.options), server: newLimitServer(plan)}
	p.errors, p.echoes = map[*limitKey]int{}, map[*limitKey]int{}
	p.noContext, p.end = context.WithCancel(context.Background())
	p.client = &http.Client{Transport: wrappers.Transport(p.rig.Throttle, p.server)}
	p.images = imagecache.New(p.rig.Throttle, "images", func(ctx context.Context, image string, _ []byte) (struct{}, error) {
		return struct{}{}, p.send(ctx, p.client, plan.images[image], 0)
	})
	return p
}

func (p *limitPlay) stop() {
	p.end()
	p.images.Close()
	p.rig.stop()
}

// run sends every event, and waits until each has led to a successful run and nothing runs any more.
func (p *limitPlay) run(t *testing.T) {
	for _, l := range p.loops {
		started := p.start(l)
		for _, key := range l.keys {
			for _, at := range key.events {
				time.AfterFunc(at, func() { started.add(key.name) })
			}
		}
	}
	// The strictest limits that are drawn need well under an hour.
	const patience, quiet = 3 * time.Hour, 2 * time.Minute
	for before := -1; p.rig.left("") > 0 || len(p.rig.ran("")) > before; pass(quiet) {
		if p.rig.now() > patience {
			t.Errorf("finishing: after %v, %d keys are not done, and %d runs began in the last %v; status: %+v",
				patience, p.rig.left(""), len(p.rig.ran(""))-before, quiet, p.rig.Status())
			return
		}
		before = len(p.rig.ran(""))
	}
}

func (p *limitPlay) start(l *limitLoop) *loop {
	byName := map[string]*limitKey{}
	for _, key := range l.keys {
		byName[key.name] = key
	}
	opts := []wrappers.Option[string]{wrappers.WithUrgent(func(name string) bool { return byName[name].urgent })}
	if l.namesUpstreams {
		opts = append(opts, wrappers.WithUpstreamOf(func(name string) string { return byName[name].upstream() }))
	}
	priorities := l.wrapper == onController
	p.rig.wrapper, p.rig.options.UsePriorityQueue = l.wrapper, &priorities
	var started *loop
	started = p.rig.start(l.name, l.workers, func(ctx context.Context, name string) error {
		if p.another(p.echoes, byName[name], byName[name].echoes) {
			started.add(name)
		}
		return p.reconcile(ctx, byName[name])
	}, opts...)
	return started
}

// another adds one to a key's count, unless that has reached most.
func (p *limitPlay) another(counts map[*limitKey]int, key *limitKey, most int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if counts[key] == most {
		return false
	}
	counts[key]++
	return true
}

func (p *limitPlay) reconcile(ctx context.Context, key *limitKey) error {
	a := &limitAttempt{key: key, began: p.rig.now()}
	p.mu.Lock()
	p.attempts = append(p.attempts, a)
	p.mu.Unlock()
	defer func() { a.ended = p.rig.now() }()

	for _, s := range key.steps {
		time.Sleep(s.workBefore)
		err := p.step(ctx, s)
		a.refused = a.refused || breaker.Classify(err).Throttled
		if s.isNeeded() && err != nil {
			return err
		}
	}
	time.Sleep(key.workAfter)
	if p.another(p.errors, key, key.errors) {
		a.failed = true
		return errOrdinary
	}
	return nil
}

// step makes a step's calls in the way that it says.
func (p *limitPlay) step(ctx context.Context, s *limitStep) error {
	if s.optional {
		ctx = throttle.Optional(ctx)
	}
	if s.cancelAfter > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer time.AfterFunc(s.cancelAfter, cancel).Stop()
		defer cancel()
	}
	bare := &http.Client{Transport: p.server}
	through := func(client *http.Client) func(context.Context) error {
		return func(ctx context.Context) error {
			return limitFanOut(s.parallel, func(i int) error { return p.send(ctx, client, s, i) })
		}
	}
	switch s.way {
	case limitUnguarded:
		return through(bare)(ctx)
	case limitByDo:
		return limitFanOut(s.parallel, func(i int) error {
			return p.rig.Do(ctx, s.host.name, func(ctx context.Context) error { return p.send(ctx, bare, s, i) })
		})
	case limitNoContext:
		return through(p.client)(p.noContext)
	case limitInsideDo:
		return p.rig.Do(ctx, s.host.name, through(p.client))
	case limitInsideOtherDo:
		return p.rig.Do(ctx, "sdk", through(p.client))
	case limitInsideDoNoContext:
		return p.rig.Do(ctx, s.host.name, func(context.Context) error { return through(p.client)(p.noContext) })
	case limitInsideCache:
		_, err := p.images.Lookup(ctx, s.image(), nil)
		return err
	}
	return through(p.client)(ctx)
}

func (p *limitPlay) send(ctx context.Context, client *http.Client, s *limitStep, i int) error {
	return fetch(client, request(ctx, s.method, s.host.name, fmt.Sprint(s.id, "-", i)))
}

// limitFanOut makes n calls at once. A refusal among their errors comes first.
func limitFanOut(n int, call func(i int) error) error {
	errs := make([]error, n)
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { errs[i] = call(i) })
	}
	calls.Wait()
	for _, err := range errs {
		if breaker.Classify(err).Throttled {
			return err
		}
	}
	return errors.Join(errs...)
}

// limitRounding is what a wait may fall short by.
const limitRounding = time.Millisecond

// checkStarts checks the limits on reconciles.
func (p *limitPlay) checkStarts(t *testing.T) {
	if most := p.options.MaxConcurrent; most > 0 && p.rig.mostAtOnce() > most {
		t.Errorf("max-concurrent: %d ran at once, want at most %d", p.rig.mostAtOnce(), most)
	}
	var starts []time.Duration
	for _, a := range p.attempts {
		starts = append(starts, a.began)
	}
	limitCheckRate(t, "qps", "all controllers", starts, p.options.QPS, p.options.Burst)

	for _, l := range p.loops {
		attempts := where(p.attempts, func(a *limitAttempt) bool { return a.key.loop == l })
		l.checkPause(t, attempts)
		for _, key := range l.keys {
			own := where(attempts, func(a *limitAttempt) bool { return a.key == key })
			l.checkMinInterval(t, own)
			l.checkErrorBackoff(t, own)
		}
	}
}

func (l *limitLoop) checkPause(t *testing.T, attempts []*limitAttempt) {
	for i := 1; i < len(attempts); i++ {
		since := attempts[i-1].began
		if l.workers == 1 { // so it is known which worker rests
			since = attempts[i-1].ended
		}
		if gap := attempts[i].began - since; gap < l.limits.Pause-limitRounding {
			t.Errorf("pause: %v started at %v after a gap of %v, want %v", attempts[i].key, attempts[i].began, gap, l.limits.Pause)
			return
		}
	}
}

func (l *limitLoop) checkMinInterval(t *testing.T, attempts []*limitAttempt) {
	for i := 1; i < len(attempts); i++ {
		last, next := attempts[i-1], attempts[i]
		if last.refused { // the retry of a refusal is no new run
			continue
		}
		if next.began-last.began < l.limits.MinInterval-limitRounding {
			t.Errorf("min-interval: %v started at %v and at %v, want %v between", next.key, last.began, next.began, l.limits.MinInterval)
			return
		}
	}
}

// checkErrorBackoff relies on a key that fails having one event, since another would cut its wait short.
func (l *limitLoop) checkErrorBackoff(t *testing.T, attempts []*limitAttempt) {
	want := l.limits.ErrorBackoff
	for i := 1; i < len(attempts); i++ {
		last, next := attempts[i-1], attempts[i]
		if !last.failed || last.refused {
			want = l.limits.ErrorBackoff
			continue
		}
		if next.began-last.ended < want-limitRounding {
			t.Errorf("error-backoff: %v failed at %v and started again at %v, want %v between", next.key, last.ended, next.began, want)
			return
		}
		want *= 2
	}
}

// checkRequests checks the limits on upstreams.
func (p *limitPlay) checkRequests(t *testing.T) {
	for _, host := range p.hosts {
		requests := where(p.server.record(), func(r limitRequest) bool { return r.step.host == host })
		var arrivals []time.Duration
		byTenant := map[string][]time.Duration{}
		for _, r := range requests {
			arrivals = append(arrivals, r.arrived)
			if tenant := r.step.tenant(); tenant != "" {
				byTenant[tenant] = append(byTenant[tenant], r.arrived)
			}
		}
		limitCheckRate(t, "upstream qps", host.String(), arrivals, host.limits.QPS, host.limits.Burst)
		for tenant, arrivals := range byTenant {
			limitCheckRate(t, "tenant-qps", tenant+" at "+host.String(), arrivals, host.limits.TenantQPS, 1)
		}
		host.checkInFlight(t, requests)
		host.checkReserve(t, requests)
	}
}

// limitCheckRate passes the times through a token bucket. A qps of zero is no limit.
func limitCheckRate(t *testing.T, limit, of string, times []time.Duration, qps float64, burst int) {
	if qps == 0 {
		return
	}
	full := float64(max(burst, 1))
	tokens, last := full, time.Duration(0)
	for i, at := range times {
		tokens, last = min(full, tokens+qps*(at-last).Seconds())-1, at
		if tokens < -qps*limitRounding.Seconds() {
			t.Errorf("%s: %s went over %v a second with a burst of %v, at the last of %v", limit, of, qps, full, times[max(0, i-burst-2):i+1])
			return
		}
	}
}

func (h *limitHost) checkInFlight(t *testing.T, requests []limitRequest) {
	if h.limits.MaxInFlight == 0 {
		return
	}
	for _, r := range requests {
		if len(r.beside) >= h.limits.MaxInFlight {
			t.Errorf("max-in-flight: %v got %v at %v beside %v, want at most %d", h, r.step, r.arrived, r.beside, h.limits.MaxInFlight)
			return
		}
	}
}

// checkReserve wants no request once an answer to one like it has said that only the reserve is left.
// That is as much as a client can know: the quota of another tenant, or of another method, might be apart.
func (h *limitHost) checkReserve(t *testing.T, requests []limitRequest) {
	if h.limits.Reserve == 0 {
		return
	}
	reserve := int(h.limits.Reserve * limitQuota)
	warnings := where(requests, func(r limitRequest) bool { return r.answered > 0 && r.remaining <= reserve })
	for _, r := range requests {
		for _, warning := range warnings {
			alike := warning.step.tenant() == r.step.tenant() && warning.step.method == r.step.method
			if alike && warning.reset == r.reset && warning.answered < r.arrived {
				t.Errorf("reserve: %v got %v at %v, although %v was told at %v that %d are left, and %d are to be kept until %v",
					h, r.step, r.arrived, warning.step, warning.answered, warning.remaining, reserve, r.reset)
				return
			}
		}
	}
}
