// Package status defines the snapshot that the engine makes, and that the metrics read. Package throttle converts
// it to types of its own, which explain each field. The compiler keeps the two alike.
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
	Observing     bool
	Running       int
	MaxConcurrent int
	Controllers   []Controller
	Upstreams     []Upstream
	Tenants       []Tenant
	Keys          []Key
}

// Controller is the state of one wrapped controller or queue.
type Controller struct {
	Name          string
	Running       int
	Waiting       int
	BackingOff    int
	WaitingSince  time.Time
	Reason        string
	Upstream      string
	Until         time.Time
	RunningSince  time.Time
	LiveContexts  int
	WouldHaveHeld map[string]uint64
}

// Upstream is the state of one upstream.
type Upstream struct {
	Name                string
	State               State
	Since               time.Time
	Until               time.Time
	QPS                 float64
	Waiting             int
	Calls               uint64
	Refusals            uint64
	RefusedShare        float64
	ServedQPS           float64
	SuggestedFlag       string
	Trips               uint64
	QuotaSpent          bool
	QuotaRemaining      *int
	CallsWithoutContext uint64
}

// Tenant is a tenant that an upstream refuses while it serves others.
type Tenant struct {
	Name     string
	Upstream string
	Cause    string
	Until    time.Time
	Waiting  int
}

// Key is a key that backs off alone.
type Key struct {
	Controller string
	Key        string
	Upstream   string
	Cause      string
	Until      time.Time
}
