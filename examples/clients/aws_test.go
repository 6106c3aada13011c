package clients

import (
	"context"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

func TestLoadAWSConfig(t *testing.T) {
	checkAWS(t, serve(t, refuseFirst(stsRefusal, serveSTS)))
}

func TestLoadAWSConfigWithACABundle(t *testing.T) {
	server := httptest.NewTLSServer(refuseFirst(stsRefusal, serveSTS))
	defer server.Close()
	bundle := filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	t.Setenv("AWS_CA_BUNDLE", bundle)

	if _, err := config.LoadDefaultConfig(t.Context(), config.WithHTTPClient(&http.Client{})); err == nil {
		t.Error("the SDK now takes an *http.Client together with AWS_CA_BUNDLE, so the recipe can be simpler")
	}
	checkAWS(t, server.URL)
}

// checkAWS allows the SDK one attempt, so that the 429 reaches the reconciler.
func checkAWS(t *testing.T, url string) {
	th := newThrottle(t, throttle.Options{})
	cfg, err := LoadAWSConfig(t.Context(), th, config.WithBaseEndpoint(url), config.WithRetryMaxAttempts(1))
	must(t, err)
	c := sts.NewFromConfig(cfg)
	checkComesBack(t, th, func(ctx context.Context) error {
		return errorOf(c.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{}))
	})
}
