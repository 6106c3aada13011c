package services

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
)

// awsQuery is a token bucket that announces nothing, and refuses with the given
// status and code in the query protocol's XML.
func awsQuery(status int, code string) func() model {
	const perSecond, burst = 5, 50
	return func() model {
		calls := bucket(perSecond, burst, burst)
		return func(w http.ResponseWriter, _ *http.Request) bool {
			if calls.Allow() {
				answer(w, http.StatusOK, "text/xml", "<GetCallerIdentityResponse><GetCallerIdentityResult></GetCallerIdentityResult></GetCallerIdentityResponse>")
				return false
			}
			answer(w, status, "text/xml", "<ErrorResponse><Error><Code>"+code+"</Code><Message>Rate exceeded</Message></Error></ErrorResponse>")
			return true
		}
	}
}

// awsSDK has the SDK's standard retryer. sts.New reads no environment and no file.
func awsSDK(transport http.RoundTripper) call {
	c := sts.New(sts.Options{
		Region:       "test",
		BaseEndpoint: aws.String("https://aws.test"),
		HTTPClient:   &http.Client{Transport: transport},
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "dummy", SecretAccessKey: "dummy"}, nil
		}),
	})
	return func(ctx context.Context, _ key) error {
		_, err := c.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
		return err
	}
}

// The bucket needs 50 s for these keys.
var awsScenarios = []scenario{
	{name: "aws-400", service: awsQuery(http.StatusBadRequest, "Throttling"), client: awsSDK, keys: keys("a", "role", 300), within: 70 * time.Second},
	{name: "aws-503-conditions", service: awsQuery(http.StatusServiceUnavailable, "RequestLimitExceeded"), client: awsSDK,
		keys: keys("a", "instance", 300), conditions: true, within: 70 * time.Second},
}

func TestTransportSeesAWSThrottlesThatAreKeptInAConditionAsDoDoes(t *testing.T) {
	for _, s := range awsScenarios {
		s.conditions = true
		do, transport := median(s, withDo), median(s, withTransport)
		if transport.refusals == 0 || transport.seen != uint64(transport.refusals) {
			t.Errorf("%s: Transport saw %d of %d refusals", s.name, transport.seen, transport.refusals)
		}
		if transport.took > do.took+do.took/10 {
			t.Errorf("%s: %v with Transport, and %v with Do", s.name, transport, do)
		}
		// A run that takes the limit for noise at first has some hundreds of refusals.
		if blind := median(s, controllerAlone); transport.refusals > blind.refusals*2/3 {
			t.Errorf("%s: %v with Transport, and %v with no guard", s.name, transport, blind)
		}
	}
}

func TestAThrottleWithTheSDKsRetryQuotaSpentIsNotMixed(t *testing.T) {
	r := run(awsScenarios[0], stock)
	if !strings.Contains(fmt.Sprint(r.errs), "retry quota exceeded") {
		t.Fatal("the SDK never ran out of retries")
	}
	for _, err := range r.errs {
		if s := breaker.Classify(err); err != nil && s != (breaker.Signal{Throttled: true}) {
			t.Fatalf("Classify(%q) = %+v", err, s)
		}
	}
}
