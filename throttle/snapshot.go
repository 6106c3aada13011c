package throttle

import (
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
)

// State is the condition of an upstream: [Healthy], [Limited] or [Open].
type State = status.State

// The states of an upstream.
const (
	// Healthy is an upstream with no learned rate. Its limits in [Options.Upstreams] still apply.
	Healthy = status.Healthy
	// Limited is an upstream that is paced at a learned rate, or says that a quota is spent.
	// While observing, it is one that has refused a call in the last 20 minutes.
	Limited = status.Limited
	// Open is an upstream whose breaker has tripped. Only probes reach it.
	// While observing, it is one that has refused every call for 30 seconds.
	Open = status.Open
)

// Status says what is waiting, why, and until when.
type Status struct {
	// Observing is set while the throttle holds nothing.
	Observing bool `json:"observing,omitempty"`
	// Running is the number of items that are running, over all controllers.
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

// ControllerStatus is the state of one wrapped controller or queue.
type ControllerStatus struct {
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
	// WouldHaveHeld counts, by reason, the reconciles that would have waited for a limit that you set,
	// if the throttle did not only observe.
	WouldHaveHeld map[string]uint64 `json:"wouldHaveHeld,omitempty"`
}

// UpstreamStatus is the state of one upstream.
type UpstreamStatus struct {
	Name  string `json:"name"`
	State State  `json:"state"`
	// Since is when State last changed.
	Since time.Time `json:"since,omitzero"`
	// Until is when the next call or probe may go. It is zero if that is now.
	Until time.Time `json:"until,omitzero"`
	// QPS is the lower of the configured rate and the one that a limited upstream was last measured to serve.
	// It is zero if there is neither.
	QPS float64 `json:"qps,omitempty"`
	// Waiting is the number of keys that wait for this upstream.
	Waiting int `json:"waiting"`
	// Calls counts the upstream's answers, refusals included. With no guard it counts reconciles.
	Calls uint64 `json:"calls"`
	// Refusals counts the upstream's own rate-limit answers.
	Refusals uint64 `json:"refusals"`
	// RefusedShare is Refusals over Calls, from 0 to 1.
	RefusedShare float64 `json:"refusedShare,omitempty"`
	// ServedQPS is the highest rate that the upstream has served between refusals in the last hours of
	// refusing, or zero if none has been measured. It is its limit, if the refusals came from one.
	ServedQPS float64 `json:"servedQPS,omitempty"`
	// SuggestedFlag is the flag that sets ServedQPS as the upstream's limit.
	SuggestedFlag string `json:"suggestedFlag,omitempty"`
	// Trips counts the times that the breaker went from closed to open.
	Trips uint64 `json:"trips"`
	// QuotaSpent says that a quota in the upstream's headers is spent, or is down to its reserve.
	QuotaSpent bool `json:"quotaSpent,omitempty"`
	// QuotaRemaining is the fewest requests that any tenant has left, or nil if no quota is announced.
	QuotaRemaining *int `json:"quotaRemaining,omitempty"`
	// CallsWithoutContext counts the guarded calls that came with no reconcile's context.
	CallsWithoutContext uint64 `json:"callsWithoutContext,omitempty"`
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
