package clients

import (
	"net/http"
	"testing"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

func TestAzureOptions(t *testing.T) {
	t.Parallel()
	url := serve(t, refuseFirst(`{"error":{"code":"SubscriptionRequestsThrottled"}}`, reply(http.StatusOK, "{}")))
	th := newThrottle(t, throttle.Options{})
	_, write := azureCalls(url, AzureOptions(th))
	checkRetriesItself(t, th, write)
}
