package throttle

import (
	"encoding/json"
	"net/http"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
)

type (
	// Status says what is waiting, why, and until when. docs/metrics.md explains each field.
	Status = status.Status
	// ControllerStatus is the state of one wrapped controller or queue.
	ControllerStatus = status.Controller
	// UpstreamStatus is the state of one upstream.
	UpstreamStatus = status.Upstream
	// TenantStatus is a tenant that an upstream refuses while it serves others.
	TenantStatus = status.Tenant
	// KeyStatus is a key that backs off alone.
	KeyStatus = status.Key
	// State is the condition of an upstream.
	State = status.State
)

// The states of an upstream.
const (
	// Healthy is an upstream with no learned rate. Its limits in [Options.Upstreams] still apply.
	Healthy = status.Healthy
	// Limited is an upstream that is paced at a learned rate, or says that a quota is spent.
	Limited = status.Limited
	// Open is an upstream whose breaker has tripped. Only probes reach it.
	Open = status.Open
)

// Status returns a snapshot, with controllers and upstreams sorted by name.
func (t *Throttle) Status() Status {
	if t == nil {
		return status.Empty()
	}
	return engine.Of(t).Status()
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
