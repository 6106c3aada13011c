package breaker

import (
	"errors"
	"net/http"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/httplimit"
)

func TestClassifyAgreesWithTransport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, h := range []http.Header{
			{},
			{"Retry-After": {"30"}},
			{"Retry-After-Ms": {"300"}},
			{"Date": {"Sat, 01 Jan 2000 09:00:00 GMT"}, "Retry-After": {"Sat, 01 Jan 2000 09:00:40 GMT"}},
			{"Ratelimit": {`"a";r=0;t=50`}},
			{"Ratelimit": {`"a";r=0;t=50`}, "Age": {"90"}},
			{"Ratelimit-Limit": {"100;w=21600"}, "Ratelimit-Remaining": {"0;w=21600"}},
			{"Ratelimit-Remaining": {"0"}, "Ratelimit-Reset": {"946688400"}},
			{"X-Rate-Limit-Remaining": {"0"}, "X-Rate-Limit-Reset": {"946684830"}},
			{"X-Amzn-Errortype": {"ThrottlingException"}},
		} {
			for _, status := range []int{200, 400, 403, 404, 429, 500, 503} {
				resp := &http.Response{StatusCode: status, Header: h}
				reading := httplimit.Read(resp, time.Now())
				want := Signal{Throttled: reading.Refused, RetryAfter: reading.RetryAfter}
				if got := Classify(&statusFieldError{RawResponse: resp}); got != want {
					t.Errorf("%d %v: got %+v, want %+v", status, h, got, want)
				}
			}
		}
	})
}

func TestRefusedErrorAsksSDKsNotToRetry(t *testing.T) {
	err := &url.Error{Op: "Get", URL: "https://a.test", Err: &RefusedError{Upstream: "a.test"}}
	var aws interface{ RetryableError() bool }
	if !errors.As(err, &aws) || aws.RetryableError() {
		t.Error("the AWS SDK would retry it")
	}
	var azure interface{ NonRetriable() }
	if !errors.As(err, &azure) {
		t.Error("the Azure SDK would retry it")
	}
	if err.Temporary() || err.Timeout() {
		t.Error("it claims to be temporary")
	}
}
