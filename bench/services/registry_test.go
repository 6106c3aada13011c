package services

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/time/rate"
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
	return dockerHubAccounts(100, func(string) (string, int) { return "", left })
}

// dockerHubAccounts is dockerHub with a limit for each account. accountOf gives the account
// of a namespace, and the pulls that it starts with.
func dockerHubAccounts(limit int, accountOf func(namespace string) (account string, left int)) func() model {
	const windowSeconds = 21600
	return func() model {
		accounts := map[string]*rate.Limiter{}
		return withTokens(registry(func(w http.ResponseWriter, r *http.Request) bool {
			account, left := accountOf(strings.Split(r.URL.Path, "/")[2])
			if accounts[account] == nil {
				accounts[account] = bucket(float64(limit)/windowSeconds, limit, left)
			}
			pulls := accounts[account]
			allowed := r.Method == http.MethodHead || pulls.Allow()
			set(w, "RateLimit-Limit", fmt.Sprintf("%d;w=%d", limit, windowSeconds))
			set(w, "RateLimit-Remaining", fmt.Sprintf("%d;w=%d", int(pulls.Tokens()), windowSeconds))
			return allowed
		}))
	}
}

// withTokens answers a ping with a challenge, so that a client fetches a token first.
func withTokens(next model) model {
	return func(w http.ResponseWriter, r *http.Request) bool {
		switch r.URL.Path {
		case "/v2/":
			set(w, "WWW-Authenticate", `Bearer realm="https://auth.registry.test/token",service="registry.test"`)
			answer(w, http.StatusUnauthorized, jsonType, "{}")
		case "/token":
			// A registry's token is for one repository.
			answer(w, http.StatusOK, jsonType, fmt.Sprintf(`{"token":%q}`, tokenPrefix+r.URL.Query().Get("scope")))
		default:
			return next(w, r)
		}
		return false
	}
}

// ownAccounts gives each namespace an account, which is empty if its name says so.
func ownAccounts(namespace string) (account string, left int) {
	if strings.HasPrefix(namespace, "spent") {
		return namespace, 0
	}
	return namespace, 100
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

// pullPlatform reads two manifests, as for an image with an index of platforms.
func pullPlatform(transport http.RoundTripper) call {
	return func(ctx context.Context, k key) error {
		puller := must(remote.NewPuller(remoteOptions(ctx, transport)...))
		_, err := puller.Get(ctx, image(k))
		if err == nil {
			_, err = puller.Get(ctx, image(k).Context().Digest(digest(manifest)))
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
	{name: "dockerhub-empty", service: dockerHub(0), client: pullConfig, keys: keys("a", "image", 150)},
	{name: "dockerhub-heads", service: dockerHub(10), client: resolveTag, keys: keys("a", "image", 200)},
	{name: "dockerhub-heads-empty", service: dockerHub(0), client: resolveTag, keys: keys("a", "image", 200)},
	{name: "dockerhub-index", service: dockerHub(10), client: pullPlatform, keys: keys("a", "image", 20)},
	{name: "dockerhub-index-slow", service: dockerHubAccounts(60, ownAccounts), client: pullPlatform, keys: keys("spent", "image", 3)},
	{name: "dockerhub-accounts", service: dockerHubAccounts(100, ownAccounts), client: pullPlatform,
		untimed: namespaces("spent", 6, "image", 2), keys: namespaces("fresh", 4, "image", 20)},
	{name: "dockerhub-accounts-no-context", service: dockerHubAccounts(100, ownAccounts), client: withoutContext(pullPlatform),
		untimed: namespaces("spent", 6, "image", 2), keys: namespaces("fresh", 4, "image", 20)},
	{name: "dockerhub-shared", service: dockerHub(0), client: pullConfig, keys: namespaces("a", 20, "image", 1)},
	{name: "dockerhub-no-context", service: dockerHub(10), client: withoutContext(pullPlatform), keys: keys("a", "image", 10)},
}
