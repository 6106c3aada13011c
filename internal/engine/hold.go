package engine

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// What a key waits for, as the status and the metrics show it.
const (
	reasonUpstream     = "upstream"
	reasonBackoff      = "backoff"
	reasonMinInterval  = "min-interval"
	reasonErrorBackoff = "error-backoff"
	reasonPause        = "pause"
	reasonQPS          = "qps"
	reasonCap          = "cap"
)

// A hold says why a key cannot start. With an empty reason, the key can start.
type hold struct {
	reason string
	host   *host           // the upstream that the key waits for or will take a turn at, or nil
	tenant upstream.Tenant // the key's tenant and kind of request at that upstream
	line   upstream.Tenant // the line that it waits in: its tenant's, or Everyone's
	until  time.Time       // when to look at it again, or zero if only a turn ends the wait
}

// obstacle returns what keeps a key from starting.
func (a *Attempt) obstacle(now time.Time) hold {
	if now.Before(a.earliest.until) {
		return a.earliest
	}
	if a.place.probe {
		return hold{}
	}
	h := a.backoff(now)
	if h.reason == "" {
		h = a.upstreamHold(now)
	}
	// After an event the object may have been deleted, or may name another upstream, so the key can
	// start early. If it calls the same upstream after all, a guard holds that call back.
	urgent := a.urgent && (a.event || a.past.tries == 0)
	if h.reason == "" || !urgent && (!a.event || !a.waitsLong(now, h)) {
		return h
	}
	if at := a.past.eventAt(); now.Before(at) {
		if h.until.IsZero() || at.Before(h.until) {
			h.until = at
		}
		return h
	}
	if urgent && h.reason == reasonUpstream {
		return hold{host: h.host, tenant: h.tenant}
	}
	return hold{}
}

// backoff returns the wait of a key that was refused. An event cuts it short, but not a Retry-After.
func (a *Attempt) backoff(now time.Time) hold {
	until := a.past.backoffEnds
	if a.event {
		until = upstream.Earlier(until, a.past.eventAt())
	}
	if until = upstream.Later(until, a.past.retryAt(a.e.Settings())); !until.After(now) {
		return hold{}
	}
	return hold{reason: reasonBackoff, host: a.e.hosts[a.past.host], tenant: upstream.Tenant{Name: a.tenant, Kind: a.past.kind}, until: until}
}

// upstreamHold returns a hold for the first of a key's expected upstreams that has no turn for it. If all
// have one, the hold has no reason, and names the upstream to take a turn at: a limited one if there is any.
func (a *Attempt) upstreamHold(now time.Time) (first hold) {
	for _, r := range a.expected(now) {
		h, id := a.e.hosts[r.host], upstream.Tenant{Name: a.tenant, Kind: r.kind}
		if h == nil || h == first.host {
			continue
		}
		// Turns at two upstreams seldom come at the same instant, so a key changes lines only once.
		if p := &a.place; p.woken && p.moved && p.line.host != h && !h.Refuses(now, id) {
			continue
		}
		if line, blocked := h.blocker(now, id, &a.place); blocked {
			return hold{reason: reasonUpstream, host: h, tenant: id, line: line}
		}
		if first.host == nil || !first.host.Limited(now) && h.Limited(now) {
			first = hold{host: h, tenant: id}
		}
	}
	return first
}

// waitsLong reports whether a key's calls are guarded and it would wait longer than maxTurnWait.
func (a *Attempt) waitsLong(now time.Time, h hold) bool {
	if h.host == nil || !h.host.guarded[a.c.name] || h.host.Reserved(now, h.tenant) {
		return false
	}
	// A resync gives every parked key an event, and their calls would undo the pacing.
	if now.Sub(h.host.overrun) < maxTurnWait && !h.host.Refuses(now, h.tenant) {
		return false
	}
	return upstream.Later(h.host.TurnAt(now, h.tenant, 0, h.host.report.Waiting), h.until).Sub(now) > maxTurnWait
}
