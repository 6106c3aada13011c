package upstream_test

import (
	"cmp"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/httplimit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/identity"
	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

type (
	config  = upstream.Config
	limits  = upstream.Limits
	key     = upstream.Who
	request = upstream.Request
	answer  = upstream.Answer
	news    = upstream.News
	place   = upstream.Place
)

const (
	ms     = time.Millisecond
	second = time.Second
	minute = time.Minute
	hour   = time.Hour
	never  = 100 * 365 * 24 * hour // a wait that only the end of other work can end

	healthy, limited, open = status.Healthy, status.Limited, status.Open
)

// A rig stands in for the engine: it has one upstream and the clock.
type rig struct {
	*testing.T
	u   *upstream.Upstream
	now time.Time
}

func newRig(t *testing.T, c config) *rig {
	now := time.Unix(1_700_000_000, 0)
	return &rig{t, upstream.New(now, withDefaults(c), rand.New(rand.NewPCG(1, 2))), now}
}

func withDefaults(c config) config {
	c.MaxRetryAfter = cmp.Or(c.MaxRetryAfter, hour)
	c.Breaker.MinCooldown = cmp.Or(c.Breaker.MinCooldown, 250*ms)
	return c
}

func (r *rig) configure(c config)    { r.u.Configure(r.now, withDefaults(c)) }
func (r *rig) sleep(d time.Duration) { r.now = r.now.Add(d) }
func (r *rig) state() status.State   { return r.u.State(r.now) }

func (r *rig) until(at time.Time) time.Duration { return min(max(at.Sub(r.now), 0), never) }

func (r *rig) status() (s status.Upstream) {
	r.u.Describe(r.now, &s)
	return s
}

func equal[T comparable](r *rig, what string, got, want T) {
	r.Helper()
	if got != want {
		r.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func between[T cmp.Ordered](r *rig, what string, got, low, high T) {
	r.Helper()
	if got < low || got > high {
		r.Errorf("%s: got %v, want from %v to %v", what, got, low, high)
	}
}

// about allows for the moments that the rig puts between two starts.
func about(r *rig, what string, got, want time.Duration) {
	r.Helper()
	between(r, what, got, want-ms, want+ms)
}

// Keys.

func keyOf(tenant string) *key { return &key{Tenant: tenant, Guarded: true, Workers: 10} }

func unguarded(tenant string) *key { return &key{Tenant: tenant, Workers: 10} }

func urgent(k *key) *key {
	k.SkipsLearned = true
	return k
}

func writer(k *key) *key {
	k.Write = true
	return k
}

// event gives a key an event.
func (r *rig) event(k *key) *key {
	k.Arrived = r.now
	r.u.Arrive(r.now, k)
	return k
}

// wait returns how long a key has to wait for its turn.
func (r *rig) wait(k *key) time.Duration { return r.until(r.u.TurnAt(r.now, k)) }

// rate returns the starts a second that a backlog would get.
func (r *rig) rate() float64 { return 1 / r.spread(keyOf("a"), 1).Seconds() }

func (r *rig) spread(k *key, keys int) time.Duration {
	return r.u.Spread(r.now, r.u.Lane(r.now, k), keys)
}

// join puts a number of keys in line, and returns the function that takes them out.
func (r *rig) join(k *key, keys int) (leave func()) {
	lane := r.u.Lane(r.now, k)
	for range keys {
		r.u.Join(lane)
	}
	return func() {
		for range keys {
			r.u.Leave(lane)
		}
	}
}

func (r *rig) await(k *key) upstream.Wait { return r.u.Await(r.now, r.u.Lane(r.now, k)) }

// Requests and answers.

func get(path uint64) *request {
	id := identity.Request{ID: identity.ID{path, path}, Target: path}
	return &request{HTTP: true, Request: id, Path: path, Shape: 1, Identical: true, Resendable: true}
}

func optional(q *request) *request {
	q.Optional = true
	return q
}

func ping() *request { return &request{HTTP: true, Path: 99, Ping: true} }

func do() *request { return &request{} }

var (
	served  = answer{Reached: true}
	refused = retryAfter(0)
)

func retryAfter(d time.Duration) answer {
	return answer{Reached: true, Reading: httplimit.Reading{Refused: true, RetryAfter: d}}
}

// Attempts.

type attempt struct {
	*upstream.Permit
	r   *rig
	key *key
}

// start starts a key a moment from now, whether or not its turn has come.
func (r *rig) start(k *key) attempt {
	r.sleep(time.Microsecond)
	k.Started = r.now
	return attempt{r.u.Admit(r.now, k), r, k}
}

// startEarly starts a key without a turn.
func (r *rig) startEarly(k *key) attempt {
	r.sleep(time.Microsecond)
	k.Started = r.now
	return attempt{r.u.AdmitEarly(k), r, k}
}

// startInTurn makes a key wait in line, and starts it.
func (r *rig) startInTurn(k *key) attempt {
	r.await(k)
	r.sleep(r.wait(k))
	return r.start(k)
}

// ask returns the verdict on a call that may wait for the usual time.
func (a attempt) ask(q *request) upstream.Verdict {
	return a.Request(a.r.now, q, upstream.Patience{Until: a.r.now.Add(upstream.MaxWait)})
}

type outcome string

const sent, waits, heldBack outcome = "sent", "waits", "held back"

func outcomeOf(v upstream.Verdict) outcome {
	switch {
	case v.HoldBack:
		return heldBack
	case !v.WaitUntil.IsZero():
		return waits
	}
	return sent
}

func (a attempt) try(q *request) outcome { return outcomeOf(a.ask(q)) }

// call sends a request, whatever the verdict, and has it answered at once.
func (a attempt) call(q *request, with answer) attempt {
	a.ask(q)
	q.Sent = a.r.now
	a.answer(q, with)
	return a
}

func (a attempt) answer(q *request, with answer) (tenantOpened bool) {
	return a.Answer(a.r.now, q, with)
}

// end ends the attempt, and gives its key the History of the next.
func (a attempt) end() (unused bool) {
	unused = a.End(a.r.now, !a.Failing())
	a.key.History = nil
	if a.NeedsRetry() {
		a.key.History = a.Retry(a.r.now, false)
	}
	return unused
}

// run gives a key its turn, in which it makes one call for each answer.
func (r *rig) run(k *key, answers ...answer) {
	a := r.startInTurn(k)
	for i, with := range answers {
		q := get(uint64(i + 1))
		q.Write = k.Write
		a.call(q, with)
	}
	a.end()
}

// play runs one new key for each letter: S is served and R refused. A dot is a second in which nothing happens.
func (r *rig) play(script string) {
	for _, letter := range script {
		switch letter {
		case 'S':
			r.run(keyOf("a"), served)
		case 'R':
			r.run(keyOf("a"), refused)
		default:
			r.sleep(second)
		}
	}
}

// refusalsToTrip refuses new keys until the next has to wait, and returns their number.
func (r *rig) refusalsToTrip() int {
	for n := 1; n < 100; n++ {
		r.play("R")
		if r.wait(keyOf("a")) > 0 {
			return n
		}
	}
	return 100
}

// outage refuses every probe for a time.
func (r *rig) outage(d time.Duration, with answer) {
	for end := r.now.Add(d); r.now.Before(end); {
		r.run(keyOf("a"), with)
	}
}

func (r *rig) adopt(n news) {
	n.At = r.now
	r.u.Adopt(r.now, n)
}

// limitTo puts a rate in force that climbs too slowly to matter.
func (r *rig) limitTo(qps float64) {
	r.adopt(news{QPS: qps, Horizon: 24 * hour})
	r.play("SSSSSSSS")
}

// openTenant has a tenant refused between the successes of another, until its own breaker opens.
func (r *rig) openTenant(tenant string) {
	r.Helper()
	for range 20 {
		r.play("SS")
		r.run(keyOf(tenant), refused)
		if r.u.Open(keyOf(tenant)) {
			return
		}
	}
	r.Fatal("the tenant's breaker did not open")
}

// outside begins a call that has no reconcile's context.
func (r *rig) outside(q *request) attempt {
	r.sleep(time.Microsecond)
	return attempt{Permit: r.u.EnterOutside(r.now, q), r: r}
}

// callOutside makes such a call, unless it has to wait or is held back.
func (r *rig) callOutside(q *request, with answer) outcome {
	a := r.outside(q)
	result := a.try(q)
	if result == sent {
		q.Sent = r.now
		a.answer(q, with)
	}
	a.EndOutside(r.now, q)
	return result
}

// Declared limits.

type ticket = upstream.Ticket

func (r *rig) ticket(tenant string, q *request, in place) *ticket {
	t := r.u.Ticket(r.now, tenant, q, in)
	return &t
}

func (r *rig) ticketWait(t *ticket) time.Duration { return r.until(t.ReadyAt(r.now).Until) }

// requestWait returns how long the declared limits would keep a request waiting.
func (r *rig) requestWait(tenant string, q *request) time.Duration {
	t := r.ticket(tenant, q, place{})
	defer t.End(false)
	return r.ticketWait(t)
}

// send puts a call in flight, whether or not the declared limits would let it go.
func (r *rig) send(tenant string, q *request, in place) *ticket {
	t := r.ticket(tenant, q, in)
	t.Charge(r.now)
	return t
}

// Quotas.

// window adds a quota of 100 that comes back all at once.
func window(a answer, remaining int, reset time.Duration) answer {
	a.Quotas = []httplimit.Quota{{Name: "core", Limit: 100, Remaining: remaining, Reset: reset, Exact: true}}
	return a
}

// bucket adds a quota of 100 that gets one request back each minute.
func bucket(a answer, remaining int) answer {
	a.Quotas = []httplimit.Quota{{Name: "core", Limit: 100, Remaining: remaining, Refill: minute}}
	return a
}

// spender returns a key that is known to spend that quota.
func spender(tenant string, credential uint64) *key {
	k := keyOf(tenant)
	k.Counted, k.Quota, k.Credential = true, "core", credential
	return k
}

func getAs(credential uint64) *request {
	q := get(100 + credential)
	q.Credential = credential
	return q
}

// hear has a reconcile's one request answered.
func (r *rig) hear(tenant string, q *request, with answer) {
	r.start(keyOf(tenant)).call(q, with).end()
}
