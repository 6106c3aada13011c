package services

import (
	"context"
	"net/http"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
)

// resourceManager is Azure's bucket for the writes of one subscription.
func resourceManager() model {
	const perSecond, burst = 10, 200
	writes := bucket(perSecond, burst, burst)
	return func(w http.ResponseWriter, _ *http.Request) bool {
		allowed := writes.Allow()
		if allowed {
			set(w, "x-ms-ratelimit-remaining-subscription-writes", int(writes.Tokens()))
		} else {
			set(w, "Retry-After", seconds(until(writes, 1)))
		}
		return serveOr429(w, allowed, `{"error":{"code":"SubscriptionRequestsThrottled","message":"Number of 'write' requests exceeded."}}`)
	}
}

// azureSDK uses the pipeline that every Azure client is built on, with its retries.
func azureSDK(transport http.RoundTripper) call {
	pipeline := runtime.NewPipeline("services", "v1.0.0", runtime.PipelineOptions{},
		&policy.ClientOptions{Transport: &http.Client{Transport: transport}})
	return func(ctx context.Context, k key) error {
		resp, err := pipeline.Do(must(runtime.NewRequest(ctx, http.MethodPut, "https://azure.test/subscriptions/"+k.String())))
		if err != nil {
			return err
		}
		if !runtime.HasStatusCode(resp, http.StatusOK) {
			return runtime.NewResponseError(resp)
		}
		return resp.Body.Close()
	}
}

// The bucket needs 80 s for these keys.
var azureScenario = scenario{name: "azure", service: resourceManager, client: azureSDK, keys: keys("a", "disk", 1000)}
