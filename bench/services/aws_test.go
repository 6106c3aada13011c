package services

import (
	"context"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"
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
	{name: "aws-400", service: awsQuery(http.StatusBadRequest, "Throttling"), client: awsSDK, keys: keys("a", "role", 300)},
	{name: "aws-503-conditions", service: awsQuery(http.StatusServiceUnavailable, "RequestLimitExceeded"), client: awsSDK,
		keys: keys("a", "instance", 300), conditions: true},
}
