package clients

import (
	"github.com/hashicorp/go-retryablehttp"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// ThrottleRetryable puts a go-retryablehttp client under t.
//
// Call it after TLS is set up. Code that does so, as in Vault's client, expects the
// transport to be an *http.Transport, and from here on it is not.
func ThrottleRetryable(t *throttle.Throttle, c *retryablehttp.Client) {
	c.HTTPClient.Transport = wrappers.Transport(t, c.HTTPClient.Transport)
	// The controller retries instead. The client would sleep in the worker, and would
	// even retry a request that the throttle has held back.
	c.RetryMax = 0
	// Otherwise the caller gets "giving up after 1 attempt(s)" in place of the response.
	c.ErrorHandler = retryablehttp.PassthroughErrorHandler
}
