package clients

import (
	"context"
	"net/http"

	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// RegistryOptions returns go-containerregistry's options for the calls of one reconcile.
func RegistryOptions(ctx context.Context, t *throttle.Throttle) []remote.Option {
	return []remote.Option{
		// The context tells the throttle which key a refusal belongs to.
		remote.WithContext(ctx),
		// The client has a default transport of its own, which is tuned for registries.
		remote.WithTransport(wrappers.Transport(t, remote.DefaultTransport)),
		// 429 is left out, so that the key waits in the queue and its worker does not sleep.
		remote.WithRetryStatusCodes(http.StatusRequestTimeout, http.StatusInternalServerError,
			http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout),
	}
}
