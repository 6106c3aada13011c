package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// A visit is one attempt's use of one upstream.
type visit struct {
	attempt *Attempt
	host    *host
	tenant  upstream.Tenant // the tenant and kind with which it took its turn
	kind    upstream.Kind   // of its calls so far
	started time.Time       // of its turn

	hasTurn     bool // whether its calls may go, whatever the upstream's state
	starting    bool // whether it began with a turn, and has made no request yet
	needed      bool // whether it made a call that was not optional
	contextless bool // whether it is assumed to come from a reconcile that did not pass its context

	calls, served int
	counted       int      // calls that spent a quota
	failing       bool     // whether its latest call was refused or held back
	refused       bool     // whether the upstream itself has refused one
	toRetry       []uint64 // the IDs of the requests that have to be made again, or zero for any that has none
	refusal
	text       string
	probeAlarm alarm

	gap          time.Duration // between its calls, for long work
	answered     time.Time
	resends      int  // since a call was served
	resendServed bool // whether any request was served when it was sent again
	resendable   bool // whether its latest request can be sent again
}

// visit returns the attempt's visit to an upstream, and makes one if it has none.
func (a *Attempt) visit(h *host, kind upstream.Kind) *visit {
	if i := slices.IndexFunc(a.visits, func(v *visit) bool { return v.host.name == h.name }); i >= 0 {
		return a.visits[i]
	}
	v := &visit{attempt: a, host: h, tenant: upstream.Tenant{Name: a.tenant, Kind: kind}, kind: kind, started: a.started}
	if a.past.host == h.name {
		v.refusal = a.past.refusal
	}
	h.visits++
	a.visits = append(a.visits, v)
	return v
}

// id returns the visit's tenant, with the kind of the calls that it has really made.
func (v *visit) id() upstream.Tenant {
	return upstream.Tenant{Name: v.tenant.Name, Credential: v.tenant.Credential, Kind: v.kind}
}

func (v *visit) takeTurn(now time.Time) {
	if !v.hasTurn && !v.attempt.ended {
		v.tenant = v.id()
		v.host.Spend(v.tenant, 1)
	}
	v.hasTurn, v.started = true, now
	v.host.Start(now, v.id())
}

func (v *visit) setStarting(starting bool) {
	if starting {
		v.host.Starting++
	} else if v.starting {
		v.host.Starting--
	}
	v.starting = starting
}

// markForRetry notes that a request has to be made again.
// Past 16 requests it is noted as zero, which no served retry removes.
func (v *visit) markForRetry(id uint64) {
	const most = 16
	if len(v.toRetry) >= most {
		id = 0
	}
	v.failing = true
	if !slices.Contains(v.toRetry, id) {
		v.toRetry = append(v.toRetry, id)
	}
}

// addDetails adds an error's Retry-After and text to a refusal that a guard has seen.
func (v *visit) addDetails(retryAfter time.Duration, text string) {
	if v.refused {
		v.retryAfter = cmp.Or(v.retryAfter, retryAfter)
	}
	if len(text) > len(v.text) {
		v.text = text
	}
}

// refuse records a refusal. Only the attempt's first counts towards the breaker and the learned rate,
// and not even that one if it is explained by a spent quota with a known reset.
func (v *visit) refuse(now time.Time, retryAfter time.Duration, text string, explained bool) {
	h, first := v.host, !v.refused
	h.report.Refusals++
	if first || !now.Add(retryAfter).Before(v.at.Add(v.retryAfter)) {
		v.at, v.retryAfter, v.text = now, retryAfter, text
	}
	v.refused, v.failing = true, true
	if !first || explained || v.contextless {
		// A retry that is sent in spite of an open breaker has no turn to leave to the next key.
		if v.hasTurn && (first || !h.Refuses(now, v.id())) {
			h.GiveBack(now, v.started, v.id(), false)
		}
		return
	}
	r := upstream.Refusal{Tenant: v.id(), Started: v.started, RetryAfter: retryAfter, Workers: defaults.BreakerThreshold, Retrying: h.retrying}
	if c := v.attempt.c; c != nil {
		r.Workers = c.workers
	}
	wasIsolated := h.Open(r.Tenant)
	h.Refused(now, r, &v.Record)
	if !wasIsolated && h.Open(r.Tenant) {
		h.logTenant(now, r.Name, text)
	}
}

// reportProbe closes the breaker for a reconcile that was served and then goes on with other work.
func (v *visit) reportProbe(now time.Time) {
	if !v.failing && !v.contextless {
		v.host.Served(now, v.started, v.id())
		v.host.dispatch(now, v.tenant)
	}
}

// end tells the upstream whether it served the attempt.
// A visit that was neither served nor refused gives its turn back.
func (v *visit) end(now time.Time, unguarded bool) {
	h := v.host
	v.probeAlarm.stop()
	if v.served > 0 && !v.refused && v.attempt.c != nil {
		h.CountCalls(now, v.calls)
	}
	if !v.failing && !v.contextless && (v.served > 0 || unguarded) {
		if v.refused && !h.Refuses(now, v.id()) {
			v.started = time.Time{} // that a retry was served does not end a run of refusals
		}
		h.Served(now, v.started, v.id())
	} else if v.hasTurn && !v.refused {
		h.GiveBack(now, v.started, v.tenant, v.calls == 0 && h.guarded[v.attempt.c.name])
	}
	v.setStarting(false)
	if v.hasTurn {
		h.Spend(v.tenant, -1)
	}
	h.visits--
	h.used = now
	h.dispatch(now, v.tenant)
}
