package clients

import (
	"context"
	"net/http"

	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/httpcache"
)

// NewRegistryTransport returns the one transport for all of a process's registries. Close it at the end.
// Its cache saves the ping and the token that the client would ask for in every call.
func NewRegistryTransport(t *throttle.Throttle) *httpcache.Cache {
	// The client has a default transport of its own, which is tuned for registries.
	return httpcache.New(t, remote.DefaultTransport)
}

// RegistryOptions returns go-containerregistry's options for the calls of one reconcile.
//
// The client's own retries of 429 stay on. They get a refused call through within its reconcile,
// which a controller needs if it reports every failed attempt, as Flux does, or while the throttle only observes.
func RegistryOptions(ctx context.Context, transport http.RoundTripper) []remote.Option {
	return []remote.Option{
		// The context tells the throttle which key a refusal belongs to.
		remote.WithContext(ctx),
		remote.WithTransport(transport),
	}
}
