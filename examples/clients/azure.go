package clients

import (
	"net/http"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// AzureOptions returns the options that every Azure client embeds in its own, as in
// arm.ClientOptions{ClientOptions: AzureOptions(t)}. The client's own retries stay on, as in [RegistryOptions].
func AzureOptions(t *throttle.Throttle) policy.ClientOptions {
	return policy.ClientOptions{
		Transport: &http.Client{Transport: wrappers.Transport(t, http.DefaultTransport)},
	}
}
