package clients

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

func TestThrottleRetryable(t *testing.T) {
	t.Parallel()
	server := httptest.NewTLSServer(refuseFirst(`{"errors":["rate limit quota exceeded"]}`, reply(http.StatusOK, "{}")))
	defer server.Close()
	c := newRetryable()
	c.HTTPClient.Transport.(*http.Transport).TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig
	th := newThrottle(t, throttle.Options{})
	ThrottleRetryable(th, c)

	c.RetryMax = 0 // as if the retries were used up
	_, write := retryableCalls(c, server.URL)
	checkComesBack(t, th, func(ctx context.Context) error {
		err := write(ctx)
		if err != nil && !breaker.Classify(err).Throttled {
			t.Errorf("the reconciler cannot tell that %q is a refusal", err)
		}
		return err
	})
}
