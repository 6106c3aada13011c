package engine

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// A visit is one attempt's use of one upstream.
type visit struct {
	host    *host
	tenant  upstream.Tenant // in which it took its turn
	kind    upstream.Kind   // of its calls so far
	started time.Time       // of its turn
	lane    *upstream.Lane  // that released its key, until that starts

	hasTurn   bool // whether its calls may go, whatever the upstream's state
	prepaid   bool // whether its start has paid the ceilings for a request that is still to come
	assumed   bool // whether the attempt counts as a call, though no guard sees one
	asRequest bool // whether the attempt itself is counted as a request in flight
	needed    bool // whether it made a call that was not optional
	ended     bool

	calls, underWay, served int
	spent                   int // answers that announced a quota
	busy                    int // its part of the upstream's count

	refused, alone bool
	record         upstream.Record

	gap      time.Duration // between its calls, for long work
	answered time.Time
}

func (h *host) newVisit(started time.Time, id upstream.Tenant) *visit {
	h.visits++
	return &visit{host: h, tenant: id, kind: id.Kind, started: started}
}

// startKey takes the turn of a key that is expected to call.
func (h *host) startKey(now time.Time, id upstream.Tenant, assumed bool) *visit {
	v := h.newVisit(now, id)
	v.takeTurn(now, id)
	h.Prepay(now, id.Name)
	v.prepaid, v.assumed = true, assumed
	v.recount()
	return v
}

func (v *visit) takeTurn(now time.Time, id upstream.Tenant) {
	v.hasTurn, v.started, v.tenant = true, now, id
	v.host.Start(now, id)
}

// countAsRequest charges the ceilings for an attempt whose requests no guard sees.
func (v *visit) countAsRequest(now time.Time) {
	v.asRequest = true
	v.host.Send(now, v.tenant.Name, true)
	v.host.AddInFlight(1)
}

func (v *visit) stopCountingAsRequest() {
	if v.asRequest {
		v.asRequest = false
		v.host.AddInFlight(-1)
	}
}

// recount keeps the upstream's number of busy keys true.
func (v *visit) recount() {
	busy := 0
	if !v.ended && v.tenant.Name != outside && (v.prepaid || v.underWay > 0) {
		busy = 1
	}
	v.host.Busy += busy - v.busy
	v.busy = busy
}

// end tells the upstream whether it served the attempt. One that learned nothing gives its turn back.
func (v *visit) end(now time.Time, unserved bool) {
	h, unguarded := v.host, v.assumed && !v.host.guarded
	switch {
	case unserved && v.refused:
	case !unserved && (v.served > 0 || unguarded):
		h.Served(now, v.started, v.tenant, v.kind, max(v.served, 1))
	case v.hasTurn:
		h.GiveBack(now, v.started, v.tenant, v.calls == 0)
	}
	if v.prepaid && !v.asRequest {
		h.Refund(now, v.tenant.Name)
	}
	v.stopCountingAsRequest()
	v.ended = true
	v.recount()
	h.visits--
	h.used = now
	h.dispatch(now)
}
