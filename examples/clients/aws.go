package clients

import (
	"context"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// LoadAWSConfig is config.LoadDefaultConfig for service clients that t throttles.
//
// It wraps the HTTP client after loading. When AWS_CA_BUNDLE is set, loading fails
// if config.WithHTTPClient has supplied an *http.Client.
func LoadAWSConfig(ctx context.Context, t *throttle.Throttle, opts ...func(*config.LoadOptions) error) (aws.Config, error) {
	cfg, err := config.LoadDefaultConfig(ctx, opts...)
	if err != nil {
		return aws.Config{}, err
	}
	if cfg.HTTPClient == nil {
		cfg.HTTPClient = awshttp.NewBuildableClient()
	}
	cfg.HTTPClient = sender(wrappers.Transport(t, sender(cfg.HTTPClient.Do)).RoundTrip)
	return cfg, nil
}

// sender is both an aws.HTTPClient and an http.RoundTripper. An http.Client in its
// place would follow the redirects that the SDK needs to see.
type sender func(*http.Request) (*http.Response, error)

func (s sender) Do(req *http.Request) (*http.Response, error)        { return s(req) }
func (s sender) RoundTrip(req *http.Request) (*http.Response, error) { return s(req) }
