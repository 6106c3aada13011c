package clients

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	awsv1 "github.com/aws/aws-sdk-go/aws"                     //nolint:staticcheck // operators still use it
	clientv1 "github.com/aws/aws-sdk-go/aws/client"           //nolint:staticcheck // as above
	credentialsv1 "github.com/aws/aws-sdk-go/aws/credentials" //nolint:staticcheck // as above
	"github.com/aws/aws-sdk-go/aws/session"                   //nolint:staticcheck // as above
	stsv1 "github.com/aws/aws-sdk-go/service/sts"             //nolint:staticcheck // as above
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/hashicorp/go-retryablehttp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// payload is in the body of every write. No encoding changes its letters.
const payload = "twenty-five-bytes-of-data"

// sdk is a real client, and the least that a server must do to satisfy it. Each client
// keeps its own retries, with the sleeps between them shortened.
type sdk struct {
	connect func(t *testing.T, url string, transport http.RoundTripper) (read, write call)
	serve   http.HandlerFunc
	refusal string // the body of a 429
}

var sdks = map[string]sdk{
	"azcore":               {connectAzure, reply(http.StatusOK, "{}"), ""},
	"aws-sdk-go-v2":        {connectAWS, serveSTS, stsRefusal},
	"aws-sdk-go":           {connectAWSv1, serveSTS, stsRefusal},
	"go-retryablehttp":     {connectRetryable, reply(http.StatusOK, "{}"), ""},
	"client-go":            {connectKubernetes, serveConfigMap, ""},
	"go-containerregistry": {connectRegistry, serveRegistry, ""},
}

func connectAzure(_ *testing.T, url string, transport http.RoundTripper) (read, write call) {
	return azureCalls(url, policy.ClientOptions{
		Transport: &http.Client{Transport: transport},
		Retry:     policy.RetryOptions{RetryDelay: time.Millisecond},
	})
}

// azureCalls uses the pipeline that every Azure client is built on.
func azureCalls(url string, options policy.ClientOptions) (read, write call) {
	pipeline := runtime.NewPipeline("clients", "v1.0.0", runtime.PipelineOptions{}, &options)
	send := func(method, body string) call {
		return func(ctx context.Context) error {
			req, err := runtime.NewRequest(ctx, method, url+"/disks/a")
			if err != nil {
				return err
			}
			if err := req.SetBody(streaming.NopCloser(strings.NewReader(body)), "text/plain"); err != nil {
				return err
			}
			resp, err := pipeline.Do(req)
			if err != nil {
				return err
			}
			if !runtime.HasStatusCode(resp, http.StatusOK) {
				return runtime.NewResponseError(resp)
			}
			return resp.Body.Close()
		}
	}
	return send(http.MethodGet, ""), send(http.MethodPut, payload)
}

const (
	role       = "arn:aws:iam::000000000000:role/test"
	stsRefusal = "<ErrorResponse><Error><Code>Throttling</Code><Message>Rate exceeded</Message></Error></ErrorResponse>"
)

var serveSTS = reply(http.StatusOK, "<Response><GetCallerIdentityResult/><AssumeRoleResult/></Response>")

func connectAWS(_ *testing.T, url string, transport http.RoundTripper) (read, write call) {
	c := sts.New(sts.Options{
		Region:       "test",
		BaseEndpoint: &url,
		Credentials:  credentials.NewStaticCredentialsProvider("fake", "fake", ""),
		HTTPClient:   &http.Client{Transport: transport},
		Retryer:      retry.AddWithMaxBackoffDelay(retry.NewStandard(), time.Millisecond),
	})
	read = func(ctx context.Context) error {
		return errorOf(c.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{}))
	}
	write = func(ctx context.Context) error {
		return errorOf(c.AssumeRole(ctx, &sts.AssumeRoleInput{RoleArn: new(role), RoleSessionName: new(payload)}))
	}
	return read, write
}

func connectAWSv1(t *testing.T, url string, transport http.RoundTripper) (read, write call) {
	return awsV1Calls(t, url, transport, &awsv1.Config{Retryer: clientv1.DefaultRetryer{
		NumMaxRetries: clientv1.DefaultRetryerMaxNumRetries,
		MinRetryDelay: time.Millisecond, MinThrottleDelay: time.Millisecond,
	}})
}

func awsV1Calls(t *testing.T, url string, transport http.RoundTripper, retries *awsv1.Config) (read, write call) {
	s, err := session.NewSession(retries, &awsv1.Config{
		Region:      new("test"),
		Endpoint:    &url,
		Credentials: credentialsv1.NewStaticCredentials("fake", "fake", ""),
		HTTPClient:  &http.Client{Transport: transport},
	})
	must(t, err)
	c := stsv1.New(s)
	read = func(ctx context.Context) error {
		return errorOf(c.GetCallerIdentityWithContext(ctx, &stsv1.GetCallerIdentityInput{}))
	}
	write = func(ctx context.Context) error {
		return errorOf(c.AssumeRoleWithContext(ctx, &stsv1.AssumeRoleInput{RoleArn: new(role), RoleSessionName: new(payload)}))
	}
	return read, write
}

func connectRetryable(_ *testing.T, url string, transport http.RoundTripper) (read, write call) {
	c := newRetryable()
	c.HTTPClient.Transport = transport
	return retryableCalls(c, url)
}

func newRetryable() *retryablehttp.Client {
	c := retryablehttp.NewClient()
	c.Logger, c.RetryWaitMin = nil, time.Millisecond
	return c
}

func retryableCalls(c *retryablehttp.Client, url string) (read, write call) {
	send := func(ctx context.Context, method string, body io.Reader) error {
		req, err := retryablehttp.NewRequestWithContext(ctx, method, url+"/v1/secret/a", body)
		if err != nil {
			return err
		}
		resp, err := c.Do(req)
		if err != nil {
			return err
		}
		if resp.StatusCode != http.StatusOK {
			err = fmt.Errorf("unexpected status %s", resp.Status)
		}
		return errors.Join(err, resp.Body.Close())
	}
	read = func(ctx context.Context) error { return send(ctx, http.MethodGet, nil) }
	write = func(ctx context.Context) error { return send(ctx, http.MethodPut, strings.NewReader(payload)) }
	return read, write
}

func serveConfigMap(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	reply(http.StatusOK, `{"apiVersion":"v1","kind":"ConfigMap"}`)(w, r)
}

func connectKubernetes(t *testing.T, url string, transport http.RoundTripper) (read, write call) {
	c, err := corev1client.NewForConfig(&rest.Config{Host: url, BearerToken: "fake", Transport: transport})
	must(t, err)
	configMaps := c.ConfigMaps("default")
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Data: map[string]string{"key": payload}}
	read = func(ctx context.Context) error { return errorOf(configMaps.Get(ctx, "a", metav1.GetOptions{})) }
	write = func(ctx context.Context) error {
		return errorOf(configMaps.Update(ctx, object, metav1.UpdateOptions{}))
	}
	return read, write
}

// pingPath is what go-containerregistry asks for before each operation.
const pingPath = "/v2/"

// serveRegistry has every manifest and no blob, and accepts every upload.
func serveRegistry(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Location", "/v2/app/blobs/uploads/1")
	w.WriteHeader(map[string]int{
		http.MethodGet: http.StatusOK, http.MethodHead: http.StatusNotFound, http.MethodPut: http.StatusCreated,
		http.MethodPost: http.StatusAccepted, http.MethodPatch: http.StatusAccepted,
	}[r.Method])
}

func imageAt(t *testing.T, url string) name.Tag {
	tag, err := name.NewTag(strings.TrimPrefix(url, "http://")+"/app:1.0", name.Insecure)
	must(t, err)
	return tag
}

func connectRegistry(t *testing.T, url string, transport http.RoundTripper) (read, write call) {
	tag := imageAt(t, url)
	options := func(ctx context.Context) []remote.Option {
		return []remote.Option{
			remote.WithContext(ctx), remote.WithTransport(transport),
			remote.WithRetryBackoff(remote.Backoff{Duration: time.Millisecond, Steps: 3}),
		}
	}
	read = func(ctx context.Context) error { return errorOf(remote.Get(tag, options(ctx)...)) }
	write = func(ctx context.Context) error {
		if err := remote.WriteLayer(tag.Repository, static.NewLayer([]byte(payload), types.OCILayer), options(ctx)...); err != nil {
			return err
		}
		return remote.Put(tag, empty.Index, options(ctx)...)
	}
	return read, write
}

func errorOf[T any](_ T, err error) error { return err }
