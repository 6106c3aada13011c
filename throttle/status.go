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
	// Limited is an upstream that has refused, and is paced at a learned rate.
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
}

// ControllerStatus is the state of one wrapped controller or queue.
type ControllerStatus struct {
	Name    string `json:"name"`
	Running int    `json:"running"`
	// Waiting is the number of keys that the throttle holds.
	Waiting int `json:"waiting"`
	// BackingOff is how many of those are refused while others are served.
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
	status := Status{Controllers: []ControllerStatus{}, Upstreams: []UpstreamStatus{}}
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
	return status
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
