package clients

import (
	"context"

	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// RegistryOptions returns go-containerregistry's options for the calls of one reconcile.
//
// The client's own retries of 429 stay on. They get a refused call through within its reconcile,
// which a controller needs if it reports every failed attempt, as Flux does, or while t only observes.
func RegistryOptions(ctx context.Context, t *throttle.Throttle) []remote.Option {
	return []remote.Option{
		// The context tells the throttle which key a refusal belongs to.
		remote.WithContext(ctx),
		// The client has a default transport of its own, which is tuned for registries.
		remote.WithTransport(wrappers.Transport(t, remote.DefaultTransport)),
	}
}
