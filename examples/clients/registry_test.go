package clients

import (
	"context"
	"net/http"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

func TestRegistryOptions(t *testing.T) {
	t.Parallel()
	manifests := refuseFirst(`{"errors":[{"code":"TOOMANYREQUESTS"}]}`, serveRegistry)
	image := imageAt(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != pingPath {
			manifests(w, r)
		}
	}))
	th := newThrottle(t, throttle.Options{})
	transport := NewRegistryTransport(th)
	defer transport.Close()
	checkRetriesItself(t, th, func(ctx context.Context) error {
		return errorOf(remote.Get(image, RegistryOptions(ctx, transport)...))
	})
}
