package wrappers

import (
	"net/http"

	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
)

// UpstreamOf lets package httpcache find the upstream that a request counts against.
func (t *transport) UpstreamOf(req *http.Request) string { return names.Upstream(t.upstream(req)) }
