package clients

import (
	"context"
	"net/http"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// disks is a provider whose HTTP client is out of reach, so it has no Transport.
type disks struct{ read, write call }

func (d disks) Observe(ctx context.Context, _ string) (bool, error) { return false, d.read(ctx) }
func (d disks) Create(ctx context.Context, _ string) error          { return d.write(ctx) }

func TestNoteErrors(t *testing.T) {
	t.Parallel()
	for _, refused := range []string{http.MethodGet, http.MethodPut} {
		t.Run(refused, func(t *testing.T) {
			limited := refuseFirst("", reply(http.StatusOK, "{}"))
			url := serve(t, func(w http.ResponseWriter, r *http.Request) {
				if r.Method == refused {
					limited(w, r)
				}
			})
			read, write := azureCalls(url, policy.ClientOptions{Retry: policy.RetryOptions{MaxRetries: -1}})
			external := NoteErrors(disks{read, write})
			checkComesBack(t, newThrottle(t, throttle.Options{}), func(ctx context.Context) error {
				if exists, err := external.Observe(ctx, "a"); exists || err != nil {
					return err
				}
				return external.Create(ctx, "a")
			})
		})
	}
}
