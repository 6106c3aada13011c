package wrappers_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// A limitPlan is what one seed of TestEveryDeclaredLimitHolds draws: the limits, and the work that they bind.
type limitPlan struct {
	random  *rand.Rand
	options throttle.Options
	hosts   []*limitHost
	loops   []*limitLoop
	steps   []*limitStep          // by id
	images  map[string]*limitStep // the steps that use the image cache
}

// A limitHost is one of the server's hosts, with the limits that have to hold there.
type limitHost struct {
	name   string
	entry  string // the name or pattern under which its limits are declared
	way    string // how it is called, if only in one way
	limits throttle.UpstreamOptions

	// It refuses everything between these times.
	outFrom, outUntil time.Duration
	retryAfter        time.Duration // sent with each refusal, unless it is zero
}

// A limitLoop is a controller, or a loop around a queue.
type limitLoop struct {
	name, wrapper  string
	workers        int
	limits         throttle.ControllerOptions // its own, or else the process's
	unguarded      *limitHost                 // what its keys may call with no guard
	namesUpstreams bool                       // whether it has WithUpstreamOf
	keys           []*limitKey
}

type limitKey struct {
	name, tenant string
	loop         *limitLoop
	urgent       bool
	events       []time.Duration
	steps        []*limitStep
	workAfter    time.Duration
	echoes       int // how many of its runs cause an event, as a write of its status does
	errors       int // how many times it returns an ordinary error
}

// A limitStep is one call of a reconcile, or several at once.
type limitStep struct {
	id          int
	key         *limitKey
	host        *limitHost
	way, method string
	parallel    int
	optional    bool
	cancelAfter time.Duration // unless it is zero

	workBefore, latency time.Duration
	refusals            int // how many of its first requests are refused
}

// The ways to make a call.
const (
	limitUnguarded         = "no guard"
	limitByDo              = "Do"
	limitByTransport       = "Transport"
	limitNoContext         = "Transport with no context"
	limitInsideDo          = "Transport inside Do"
	limitInsideOtherDo     = "Transport inside another upstream's Do"
	limitInsideDoNoContext = "Transport inside Do with no context"
	limitInsideCache       = "Transport inside the image cache"
)

var limitTransportWays = []string{limitByTransport, limitNoContext, limitInsideDo, limitInsideOtherDo, limitInsideDoNoContext, limitInsideCache}

func (p *limitPlan) chance(share float64) bool { return p.random.Float64() < share }
func (p *limitPlan) count(low, high int) int   { return low + p.random.IntN(high-low+1) }
func (p *limitPlan) millis(low, high int) time.Duration {
	return time.Duration(p.count(low, high)) * time.Millisecond
}

func limitPick[T any](p *limitPlan, from ...T) T { return from[p.random.IntN(len(from))] }

// limitMaybe returns the value for one draw in three, and otherwise leaves a setting unset.
func limitMaybe[T any](p *limitPlan, value T) (unset T) {
	if p.chance(1.0 / 3) {
		return value
	}
	return unset
}

func drawLimitPlan(seed uint64) *limitPlan {
	p := &limitPlan{random: rand.New(rand.NewPCG(seed, 22)), images: map[string]*limitStep{}}
	all := p.drawControllerLimits()
	p.options = throttle.Options{
		Pause: all.Pause, MinInterval: all.MinInterval, ErrorBackoff: all.ErrorBackoff,
		MaxConcurrent: limitMaybe(p, p.count(1, 8)),
		QPS:           limitMaybe(p, float64(p.count(1, 20))),
		Controllers:   map[string]throttle.ControllerOptions{},
		Upstreams:     map[string]throttle.UpstreamOptions{},
	}
	if p.options.QPS > 0 {
		p.options.Burst = p.count(0, 5)
	}

	guarded := []*limitHost{
		p.drawHost("exact.test", "exact.test", ""),
		p.drawHost("a.pool.test", "*.pool.test", ""),
		p.drawHost("b.c.pool.test", "*.pool.test", ""),
		p.drawHost("special.pool.test", "special.pool.test", ""),
		p.drawHost("registry-1.docker.io", limitPick(p, "docker.io", "*.docker.io"), ""),
		// Nothing tells a Do that sends its own request from one whose request has lost its context, so no host gets both.
		p.drawHost("rpc.test", "rpc.test", limitByDo),
	}
	p.random.Shuffle(len(guarded), func(i, j int) { guarded[i], guarded[j] = guarded[j], guarded[i] })
	guarded = guarded[:p.count(1, 3)]
	unguarded := []*limitHost{
		nil,
		p.drawHost("default.test", "default", limitUnguarded),
		p.drawHost("own.test", "own", limitUnguarded),
		p.drawHost("named.test", "named", limitUnguarded),
	}
	for i := range p.count(1, 3) {
		p.drawLoop(fmt.Sprint("loop", i), guarded, limitPick(p, unguarded...))
	}
	return p
}

func (p *limitPlan) drawControllerLimits() throttle.ControllerOptions {
	return throttle.ControllerOptions{
		Pause:        limitMaybe(p, p.millis(10, 300)),
		MinInterval:  limitMaybe(p, p.millis(1000, 15000)),
		ErrorBackoff: limitMaybe(p, p.millis(500, 5000)),
	}
}

func (p *limitPlan) drawHost(name, entry, way string) *limitHost {
	limits, declared := p.options.Upstreams[entry]
	if !declared {
		limits = throttle.UpstreamOptions{
			QPS:         limitMaybe(p, float64(p.count(1, 10))),
			MaxInFlight: limitMaybe(p, p.count(1, 4)),
			TenantQPS:   limitMaybe(p, float64(p.count(1, 8))/2),
		}
		if limits.QPS > 0 {
			limits.Burst = p.count(0, 5)
		}
		if way == "" { // only Transport sees a quota's headers
			limits.Reserve = limitMaybe(p, limitPick(p, 0.25, 0.5))
		}
		p.options.Upstreams[entry] = limits
	}
	h := &limitHost{name: name, entry: entry, way: way, limits: limits, retryAfter: limitMaybe(p, p.millis(1000, 5000))}
	if p.chance(0.2) {
		h.outFrom = p.millis(0, 10000)
		h.outUntil = h.outFrom + p.millis(1000, 30000)
	}
	p.hosts = append(p.hosts, h)
	return h
}

func (p *limitPlan) drawLoop(name string, guarded []*limitHost, unguarded *limitHost) {
	l := &limitLoop{
		name: name, unguarded: unguarded, workers: limitPick(p, 1, 2, 5, 20),
		wrapper: limitPick(p, onController, onClassicController, onReconciler, onQueue, onPriorityQueue),
	}
	own := limitMaybe(p, p.drawControllerLimits())
	switch {
	case unguarded == nil:
		l.namesUpstreams = p.chance(0.5)
	case unguarded.entry == "named":
		l.namesUpstreams = true
	case unguarded.entry == "own":
		own.Upstream = "own"
	}
	p.options.Controllers[name] = own
	l.limits = throttle.ControllerOptions{
		Pause:        cmp.Or(own.Pause, p.options.Pause),
		MinInterval:  cmp.Or(own.MinInterval, p.options.MinInterval),
		ErrorBackoff: cmp.Or(own.ErrorBackoff, p.options.ErrorBackoff),
	}
	// Each loop has a few of the ways, so that one fault does not hide the others in every seed.
	ways := []string{limitByTransport, limitPick(p, limitTransportWays...), limitPick(p, limitTransportWays...)}
	urgent, refused := limitPick(p, 0, 0.2, 1), limitPick(p, 0, 0.1)
	for i := range p.count(5, 50) {
		key := p.drawKey(l, i)
		key.urgent = p.chance(urgent)
		// With no guard a limit counts reconciles, so the key makes one request, as it starts.
		if unguarded != nil && p.chance(0.7) {
			p.addStep(key, unguarded, limitUnguarded)
		}
		for range limitPick(p, 0, 1, 1, 2, 3) {
			p.drawGuardedStep(key, limitPick(p, guarded...), limitPick(p, ways...))
		}
		for _, s := range key.steps {
			if p.chance(refused) {
				s.refusals = p.count(1, 2)
			}
		}
	}
	p.loops = append(p.loops, l)
}

func (p *limitPlan) drawKey(l *limitLoop, i int) *limitKey {
	key := &limitKey{loop: l, tenant: limitPick(p, "red", "red", "green", "blue"), workAfter: limitMaybe(p, p.millis(1, 1000))}
	key.name = fmt.Sprintf("%s/%s-%d", key.tenant, l.name, i)
	key.events = append(key.events, limitMaybe(p, p.millis(0, 30000)))
	if p.chance(0.15) {
		key.errors = p.count(1, 3)
	} else {
		key.echoes = limitMaybe(p, p.count(1, 2))
		for range limitMaybe(p, p.count(1, 4)) {
			key.events = append(key.events, p.millis(0, 60000))
		}
	}
	l.keys = append(l.keys, key)
	return key
}

func (p *limitPlan) addStep(key *limitKey, host *limitHost, way string) *limitStep {
	s := &limitStep{id: len(p.steps), key: key, host: host, way: way, method: http.MethodGet, parallel: 1, latency: p.millis(10, 300)}
	p.steps, key.steps = append(p.steps, s), append(key.steps, s)
	return s
}

func (p *limitPlan) drawGuardedStep(key *limitKey, host *limitHost, way string) {
	s := p.addStep(key, host, cmp.Or(host.way, way))
	s.method = limitPick(p, http.MethodGet, http.MethodGet, http.MethodHead, http.MethodPut)
	s.workBefore, s.optional = limitMaybe(p, p.millis(1, 1000)), p.chance(0.15)
	if s.way == limitInsideCache {
		p.images[s.image()] = s
		return
	}
	s.parallel = limitPick(p, 1, 1, 1, 2, 4)
	if p.chance(0.1) {
		s.cancelAfter = p.millis(1, 500)
	}
}

// upstream is what WithUpstreamOf says of a key: the first one that it calls.
func (k *limitKey) upstream() string {
	switch {
	case len(k.steps) == 0:
		return ""
	case k.steps[0].way == limitUnguarded:
		return k.steps[0].host.entry
	}
	return k.steps[0].host.name
}

// isNeeded reports whether the reconciler returns the step's error.
func (s *limitStep) isNeeded() bool { return !s.optional && s.cancelAfter == 0 }

// tenant is empty for a request that does not say whose it is.
func (s *limitStep) tenant() string {
	if s.way == limitNoContext || s.way == limitInsideDoNoContext {
		return ""
	}
	return s.key.tenant
}

func (s *limitStep) image() string { return fmt.Sprintf("%s/image-%d:latest", s.host.name, s.id) }

func (h *limitHost) String() string { return fmt.Sprintf("%s (as %s)", h.name, h.entry) }

func (k *limitKey) String() string {
	return fmt.Sprintf("%s (%s, urgent %t)", k.name, k.loop.wrapper, k.urgent)
}

func (s *limitStep) String() string {
	return fmt.Sprintf("{%s by %s of %v, %d at once, optional %t}", s.method, s.way, s.key, s.parallel, s.optional)
}

func (p *limitPlan) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "max-concurrent %d, qps %v, burst %d", p.options.MaxConcurrent, p.options.QPS, p.options.Burst)
	for _, l := range p.loops {
		fmt.Fprintf(&text, "\n%s: %s, %d workers, %d keys, pause %v, min-interval %v, error-backoff %v, WithUpstreamOf %t, with no guard %v",
			l.name, l.wrapper, l.workers, len(l.keys), l.limits.Pause, l.limits.MinInterval, l.limits.ErrorBackoff, l.namesUpstreams, l.unguarded)
	}
	for _, h := range p.hosts {
		if slices.ContainsFunc(p.steps, func(s *limitStep) bool { return s.host == h }) {
			fmt.Fprintf(&text, "\n%v: %+v, out from %v until %v", h, h.limits, h.outFrom, h.outUntil)
		}
	}
	return text.String()
}
