package wrappers

import (
	"net/http"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// TransportOption adjusts [Transport].
type TransportOption struct{ apply func(*transport) }

// WithUpstream names the upstream of each request, for a quota that is counted
// by credential or that spans hosts. An empty name stands for the host. Names
// appear in logs, metrics and errors, so never return the credential itself.
func WithUpstream(name func(*http.Request) string) TransportOption {
	return TransportOption{func(t *transport) { t.name = name }}
}

// Transport gives each host a breaker and a rate, and treats every request as
// [throttle.Throttle.Do] treats a call. A nil next means [http.DefaultTransport].
//
// It reads refusals, Retry-After and quota headers from the responses, as docs/services.md
// describes. To tell, it may read the first 16 KiB of a failure's body, and the caller still
// gets all of it. It never reads a request's body.
//
// A request that the upstream is known to refuse fails with a [*breaker.RefusedError]. Give
// each request the reconcile's context, so that a refusal brings its key back.
//
// Do not put it in a manager's rest.Config: leader election copies that, and a
// held request can cost the lease.
func Transport(t *throttle.Throttle, next http.RoundTripper, opts ...TransportOption) http.RoundTripper {
	if next == nil {
		next = http.DefaultTransport
	}
	if t == nil {
		return next
	}
	w := &transport{engine: engine.Of(t), next: next}
	if twice, ok := next.(*transport); ok && twice.engine == w.engine {
		*w = *twice
	}
	for _, o := range opts {
		if o.apply != nil {
			o.apply(w)
		}
	}
	return w
}

type transport struct {
	engine *engine.Engine
	next   http.RoundTripper
	name   func(*http.Request) string
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	call, err := t.engine.Begin(req.Context(), t.upstream(req), describe(req))
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close() // a RoundTripper must, even on an error
		}
		return nil, err
	}
	var answer upstream.Answer
	defer func() { call.End(answer) }()
	for sent := req.WithContext(call); ; {
		resp, err := t.next.RoundTrip(sent)
		answer = upstream.Answer{}
		if err != nil || resp == nil {
			return resp, err
		}
		if resp.Request == sent {
			resp.Request = req
		}
		answer = read(resp)
		if !call.Resend(answer) {
			return resp, nil
		}
		if sent, err = rewind(sent); err != nil {
			return resp, nil // the refusal stands
		}
		if resp.Body != nil {
			_ = resp.Body.Close()
		}
	}
}

// CloseIdleConnections lets [http.Client.CloseIdleConnections] through.
func (t *transport) CloseIdleConnections() {
	if next, ok := t.next.(interface{ CloseIdleConnections() }); ok {
		next.CloseIdleConnections()
	}
}

// WrappedRoundTripper lets client-go find the transport underneath.
func (t *transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t *transport) upstream(req *http.Request) string {
	if t.name != nil {
		if name := t.name(req); name != "" {
			return name
		}
	}
	if req.URL == nil {
		return ""
	}
	return names.Host(req.URL.Host)
}

// UpstreamOf lets package httpcache find the upstream that a request counts against.
func (t *transport) UpstreamOf(req *http.Request) string { return names.Upstream(t.upstream(req)) }
