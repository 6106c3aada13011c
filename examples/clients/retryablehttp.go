package clients

import (
	"github.com/hashicorp/go-retryablehttp"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// ThrottleRetryable puts a go-retryablehttp client under t. Its own retries stay on, as in [RegistryOptions].
//
// Call it after TLS is set up. Code that does so, as in Vault's client, expects the
// transport to be an *http.Transport, and from here on it is not.
func ThrottleRetryable(t *throttle.Throttle, c *retryablehttp.Client) {
	c.HTTPClient.Transport = wrappers.Transport(t, c.HTTPClient.Transport)
	// Otherwise the caller gets "giving up after 5 attempt(s)" in place of the last response.
	c.ErrorHandler = retryablehttp.PassthroughErrorHandler
}
