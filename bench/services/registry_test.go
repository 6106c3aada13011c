package services

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

const (
	manifestType = "application/vnd.oci.image.manifest.v1+json"
	imageConfig  = `{"architecture":"amd64","os":"linux"}`
	pullRefusal  = `{"errors":[{"code":"TOOMANYREQUESTS","message":"You have reached your pull rate limit."}]}`
)

var manifest = fmt.Sprintf(
	`{"schemaVersion":2,"mediaType":%q,"config":{"mediaType":"application/vnd.oci.image.config.v1+json","size":%d,"digest":%q},"layers":[]}`,
	manifestType, len(imageConfig), digest(imageConfig))

func digest(content string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(content))) }

// registry serves one image under every name. Only requests for a manifest are
// put to admit.
func registry(admit func(http.ResponseWriter, *http.Request) bool) model {
	return func(w http.ResponseWriter, r *http.Request) bool {
		switch {
		case strings.Contains(r.URL.Path, "/blobs/"):
			answer(w, http.StatusOK, "application/octet-stream", imageConfig)
		case !strings.Contains(r.URL.Path, "/manifests/"):
			answer(w, http.StatusOK, jsonType, "{}")
		case admit(w, r):
			set(w, "Docker-Content-Digest", digest(manifest))
			answer(w, http.StatusOK, manifestType, manifest)
		default:
			return serveOr429(w, false, pullRefusal)
		}
		return false
	}
}

// dockerHub counts the GETs of manifests. A HEAD is free and still shows the
// quota, and a blob is free and shows none. Pulls come back one by one.
func dockerHub(left int) func() model {
	const limit, windowSeconds = 100, 21600
	return func() model {
		pulls := bucket(float64(limit)/windowSeconds, limit, left)
		return registry(func(w http.ResponseWriter, r *http.Request) bool {
			allowed := r.Method == http.MethodHead || pulls.Allow()
			set(w, "RateLimit-Limit", fmt.Sprintf("%d;w=%d", limit, windowSeconds))
			set(w, "RateLimit-Remaining", fmt.Sprintf("%d;w=%d", int(pulls.Tokens()), windowSeconds))
			return allowed
		})
	}
}

func image(k key) name.Reference {
	return must(name.ParseReference("registry.test/" + k.String() + ":v1"))
}

func remoteOptions(ctx context.Context, transport http.RoundTripper) []remote.Option {
	return []remote.Option{remote.WithContext(ctx), remote.WithTransport(transport), remote.WithAuth(authn.Anonymous)}
}

// pullConfig reads an image's manifest and then its configuration, which is a blob.
func pullConfig(transport http.RoundTripper) call {
	return func(ctx context.Context, k key) error {
		img, err := remote.Image(image(k), remoteOptions(ctx, transport)...)
		if err == nil {
			_, err = img.ConfigFile()
		}
		return err
	}
}

func resolveTag(transport http.RoundTripper) call {
	return func(ctx context.Context, k key) error {
		_, err := remote.Head(image(k), remoteOptions(ctx, transport)...)
		return err
	}
}

var registryScenarios = []scenario{
	{name: "dockerhub-empty", service: dockerHub(0), client: pullConfig, keys: keys("a", "image", 150), within: 12 * time.Hour},
	{name: "dockerhub-heads", service: dockerHub(10), client: resolveTag, keys: keys("a", "image", 200), within: 10 * time.Second},
}

func TestAClientsRetriesOfOneKeyOpenNoBreaker(t *testing.T) {
	r := run(scenario{
		service: func() model {
			return registry(func(_ http.ResponseWriter, r *http.Request) bool { return !strings.Contains(r.URL.Path, "/bad-") })
		},
		client: pullConfig, untimed: keys("a", "bad", 1), keys: keys("a", "good", 20),
	}, withTransport)
	if r.refusals == 0 || r.trips != 0 || r.took > 2*time.Second {
		t.Errorf("the other keys took %v, with %d trips", r, r.trips)
	}
}
