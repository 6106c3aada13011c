package throttle

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
)

// State is the condition of an upstream.
type State string

// The states of an upstream.
const (
	// Healthy is an upstream with no learned rate. A configured ceiling applies.
	Healthy State = "healthy"
	// Limited is an upstream that is paced at a learned rate, or says that a quota is spent.
	Limited State = "limited"
	// Open is an upstream whose breaker has tripped. Only probes reach it. This
	// covers both Open and HalfOpen of package breaker.
	Open State = "open"
)

// Status says what is waiting, why, and until when.
type Status struct {
	// Running is the number of items that hold a slot.
	Running int `json:"running"`
	// MaxConcurrent is the cap, or zero.
	MaxConcurrent int                `json:"maxConcurrent"`
	Controllers   []ControllerStatus `json:"controllers"`
	Upstreams     []UpstreamStatus   `json:"upstreams"`
	// Tenants lists every tenant that is held or paced alone.
	Tenants []TenantStatus `json:"tenants"`
	// Keys lists the 20 keys that have waited longest among those that back off alone.
	Keys []KeyStatus `json:"keys"`
}

// TenantStatus is a tenant that an upstream refuses while it serves others.
type TenantStatus struct {
	Name     string `json:"name"`
	Upstream string `json:"upstream"`
	// Cause is "retry-after" or "refused" while its calls are on hold, "rate" while they
	// are paced, and "quota" if the upstream says that its quota is spent.
	Cause string `json:"cause"`
	// Until is the time of its next try. It is zero if that is now.
	Until time.Time `json:"until,omitzero"`
	// Waiting is the number of its keys that wait for the upstream.
	Waiting int `json:"waiting"`
}

// KeyStatus is a key that backs off alone.
type KeyStatus struct {
	Controller string `json:"controller"`
	// Key is the key as fmt.Sprint gives it.
	Key      string `json:"key"`
	Upstream string `json:"upstream"`
	// Cause is "retry-after" if the upstream asked for the wait, and otherwise "refused".
	Cause string `json:"cause"`
	// Until is the time of its next try. It is zero if that is now.
	Until time.Time `json:"until,omitzero"`
}

// ControllerStatus is the state of one wrapped controller or queue.
type ControllerStatus struct {
	Name    string `json:"name"`
	Running int    `json:"running"`
	// Waiting is the number of keys that the throttle holds.
	Waiting int `json:"waiting"`
	// BackingOff is how many of those back off alone: see [Status.Keys].
	BackingOff int `json:"backingOff"`
	// WaitingSince is when the oldest of them began to wait.
	WaitingSince time.Time `json:"waitingSince,omitzero"`
	// Reason is what the next key waits for: "upstream", "backoff", "pause",
	// "qps", "cap" or "workers". It is empty if no key waits.
	Reason string `json:"reason,omitempty"`
	// Upstream is set if Reason is "upstream" or "backoff".
	Upstream string `json:"upstream,omitempty"`
	// Until is when that wait ends. It is zero if that takes an item to finish.
	Until time.Time `json:"until,omitzero"`
	// RunningSince is when the oldest running item started.
	RunningSince time.Time `json:"runningSince,omitzero"`
}

// UpstreamStatus is the state of one upstream.
type UpstreamStatus struct {
	Name  string `json:"name"`
	State State  `json:"state"`
	// Since is when State last changed.
	Since time.Time `json:"since,omitzero"`
	// Until is when the next call or probe may go. It is zero if that is now.
	Until time.Time `json:"until,omitzero"`
	// QPS is the lower of the learned rate and the ceiling, or zero for no limit.
	QPS float64 `json:"qps,omitempty"`
	// Waiting is the number of keys that wait for this upstream.
	Waiting int `json:"waiting"`
	// Refusals counts the upstream's own rate-limit answers.
	Refusals uint64 `json:"refusals"`
	// Trips counts the times that the breaker went from closed to open.
	Trips uint64 `json:"trips"`
}

func upstreamStatus(s engine.UpstreamStatus) UpstreamStatus {
	return UpstreamStatus{
		Name: s.Name, State: State(s.State), Since: s.Since, Until: s.Until,
		QPS: s.QPS, Waiting: s.Waiting, Refusals: s.Refusals, Trips: s.Trips,
	}
}

// Status returns a snapshot, with controllers and upstreams sorted by name.
func (t *Throttle) Status() Status {
	status := Status{Controllers: []ControllerStatus{}, Upstreams: []UpstreamStatus{}, Tenants: []TenantStatus{}, Keys: []KeyStatus{}}
	if t == nil {
		return status
	}
	s := engine.Of(t).Status()
	status.Running, status.MaxConcurrent = s.Running, s.MaxConcurrent
	for _, c := range s.Controllers {
		status.Controllers = append(status.Controllers, ControllerStatus(c))
	}
	for _, u := range s.Upstreams {
		status.Upstreams = append(status.Upstreams, upstreamStatus(u))
	}
	for _, n := range s.Tenants {
		status.Tenants = append(status.Tenants, TenantStatus{n.Name, n.Upstream, string(n.Cause), ahead(n.Until), n.Waiting})
	}
	for _, k := range s.Keys {
		status.Keys = append(status.Keys, KeyStatus{k.Controller, k.Key, k.Upstream, string(k.Cause), ahead(k.Until)})
	}
	return status
}

// ahead returns t, or zero if it has come.
func ahead(t time.Time) time.Time {
	if time.Until(t) <= 0 {
		return time.Time{}
	}
	return t
}

// StatusHandler serves [Throttle.Status] as JSON. It is meant for the
// ExtraHandlers of a manager's metrics server.
func (t *Throttle) StatusHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, "the status is read-only", http.StatusMethodNotAllowed)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		out := json.NewEncoder(w)
		out.SetIndent("", "  ")
		_ = out.Encode(t.Status()) // fails only if the client has gone
	})
}
