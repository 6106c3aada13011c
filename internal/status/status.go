// Package status defines the snapshot that the engine makes, and that users and the metrics read.
// Package throttle exports these types under its own names.
package status

import "time"

// State is the condition of an upstream.
type State string

// The states of an upstream.
const (
	Healthy State = "healthy"
	Limited State = "limited"
	Open    State = "open"
)

// Status says what is waiting, why, and until when.
type Status struct {
	// Observing is set while the throttle holds nothing. States and rates are then estimates.
	Observing bool `json:"observing,omitempty"`
	// Running is the number of items that are running, over all controllers.
	Running int `json:"running"`
	// MaxConcurrent is the cap, or zero.
	MaxConcurrent int          `json:"maxConcurrent"`
	Controllers   []Controller `json:"controllers"`
	Upstreams     []Upstream   `json:"upstreams"`
	// Tenants lists every tenant that is held or paced alone.
	Tenants []Tenant `json:"tenants"`
	// Keys lists the 20 keys that have waited longest among those that back off alone.
	Keys []Key `json:"keys"`
}

// Empty returns a Status whose lists are [] in JSON, and not null.
func Empty() Status {
	return Status{Controllers: []Controller{}, Upstreams: []Upstream{}, Tenants: []Tenant{}, Keys: []Key{}}
}

// Controller is the state of one wrapped controller or queue.
type Controller struct {
	Name    string `json:"name"`
	Running int    `json:"running"`
	// Waiting is the number of keys that the throttle has taken from the workqueue and not yet started.
	Waiting int `json:"waiting"`
	// BackingOff is how many of those back off alone.
	BackingOff int `json:"backingOff"`
	// WaitingSince is when the oldest of them began to wait.
	WaitingSince time.Time `json:"waitingSince,omitzero"`
	// Reason is what the next key waits for: "upstream", "backoff", "min-interval", "error-backoff",
	// "pause", "qps", "cap" or "workers". It is empty if nothing waits.
	Reason string `json:"reason,omitempty"`
	// Upstream is set if Reason is "upstream" or "backoff".
	Upstream string `json:"upstream,omitempty"`
	// Until is when that wait ends. It is zero if that takes an item to finish.
	Until time.Time `json:"until,omitzero"`
	// RunningSince is when the oldest running item started.
	RunningSince time.Time `json:"runningSince,omitzero"`
	// LiveContexts estimates how many contexts of finished reconciles are still in memory.
	// If it keeps growing, the reconciler leaks.
	LiveContexts int `json:"liveContexts,omitempty"`
	// WouldHaveHeld counts, by reason, the starts that would have waited if the throttle did not only observe.
	WouldHaveHeld map[string]uint64 `json:"wouldHaveHeld,omitempty"`
}

// Upstream is the state of one upstream.
type Upstream struct {
	Name  string `json:"name"`
	State State  `json:"state"`
	// Since is when State last changed.
	Since time.Time `json:"since,omitzero"`
	// Until is when the next call or probe may go. It is zero if that is now.
	Until time.Time `json:"until,omitzero"`
	// QPS is the lower of the learned rate and the configured one, or zero for no limit.
	QPS float64 `json:"qps,omitempty"`
	// Waiting is the number of keys that wait for this upstream.
	Waiting int `json:"waiting"`
	// Refusals counts the upstream's own rate-limit answers.
	Refusals uint64 `json:"refusals"`
	// Trips counts the times that the breaker went from closed to open.
	Trips uint64 `json:"trips"`
	// QuotaSpent says that a quota in the upstream's headers is spent, or is down to its reserve.
	QuotaSpent bool `json:"quotaSpent,omitempty"`
	// QuotaRemaining is the fewest requests that any tenant has left, or nil if no quota is announced.
	QuotaRemaining *int `json:"quotaRemaining,omitempty"`
	// CallsWithoutContext counts the guarded calls that came with no reconcile's context.
	CallsWithoutContext uint64 `json:"callsWithoutContext,omitempty"`
}

// Tenant is a tenant that an upstream refuses while it serves others.
type Tenant struct {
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

// Key is a key that backs off alone.
type Key struct {
	Controller string `json:"controller"`
	// Key is the key as fmt.Sprint gives it.
	Key      string `json:"key"`
	Upstream string `json:"upstream"`
	// Cause is "retry-after" if the upstream asked for the wait, and otherwise "refused".
	Cause string `json:"cause"`
	// Until is the time of its next try. It is zero if that is now.
	Until time.Time `json:"until,omitzero"`
}
