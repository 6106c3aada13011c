package clients

import (
	"net/http"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// AzureOptions returns the options that every Azure client embeds in its own, as in
// arm.ClientOptions{ClientOptions: AzureOptions(t)}.
func AzureOptions(t *throttle.Throttle) policy.ClientOptions {
	return policy.ClientOptions{
		Transport: &http.Client{Transport: wrappers.Transport(t, http.DefaultTransport)},
		// 429 is left out, so that the key waits in the queue and its worker does not sleep.
		Retry: policy.RetryOptions{StatusCodes: []int{
			http.StatusRequestTimeout, http.StatusInternalServerError,
			http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
		}},
	}
}
