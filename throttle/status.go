package throttle

import (
	"encoding/json"
	"net/http"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
)

// Status returns a snapshot, with controllers and upstreams sorted by name.
func (t *Throttle) Status() Status {
	var s status.Status
	if t != nil {
		s = engine.Of(t).Status()
	}
	return Status{
		Observing: s.Observing, Running: s.Running, MaxConcurrent: s.MaxConcurrent,
		Controllers: convert(s.Controllers, func(c status.Controller) ControllerStatus { return ControllerStatus(c) }),
		Upstreams:   convert(s.Upstreams, func(u status.Upstream) UpstreamStatus { return UpstreamStatus(u) }),
		Tenants:     convert(s.Tenants, func(t status.Tenant) TenantStatus { return TenantStatus(t) }),
		Keys:        convert(s.Keys, func(k status.Key) KeyStatus { return KeyStatus(k) }),
	}
}

// convert never returns nil, so that an empty list is [] in JSON.
func convert[From, To any](list []From, f func(From) To) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = f(item)
	}
	return converted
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
