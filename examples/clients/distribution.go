package clients

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/distribution/reference"
	"github.com/docker/distribution"
	"github.com/docker/distribution/manifest/ocischema"
	"github.com/docker/distribution/manifest/schema2"
	"github.com/docker/distribution/registry/client"
	"github.com/docker/distribution/registry/client/auth"
	"github.com/docker/distribution/registry/client/auth/challenge"
	"github.com/docker/distribution/registry/client/transport"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/httpcache"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/imagecache"
)

// Distribution reads single-platform images with the client of docker/distribution v2.8.
//
// Do not call it under a lock that reconciles share. While the registry is rate limited, a request
// may wait a few seconds for its turn, and every worker that wants the lock waits with it, even one
// whose answer is cached. [Distribution.NewCache] already shares a fetch among its callers.
type Distribution struct {
	throttle  *throttle.Throttle
	transport *httpcache.Cache
}

// NewDistribution returns one that sends its requests through next. Make one for the process, and close it
// at the end: its HTTP cache saves the ping and the token that each lookup would ask for.
func NewDistribution(t *throttle.Throttle, next http.RoundTripper) Distribution {
	return Distribution{throttle: t, transport: httpcache.New(t, next)}
}

// Close drops the HTTP cache.
func (d Distribution) Close() { d.transport.Close() }

// withContext gives a context to requests that have none. The client's methods take one, and drop
// it. Without it the throttle cannot tell whose request was refused, and a reconciler that
// swallows the error would not run again. So build the client anew for each lookup: that is cheap,
// and the connections belong to next.
type withContext struct {
	ctx  context.Context
	next http.RoundTripper
}

func (w withContext) RoundTrip(req *http.Request) (*http.Response, error) {
	return w.next.RoundTrip(req.WithContext(w.ctx))
}

// NewCache returns a cache of images' configs, which checks each pull secret with a HEAD. Close it at the end.
func (d Distribution) NewCache(name string) *imagecache.Cache[ocispec.Image] {
	return imagecache.New(d.throttle, name, d.Fetch, imagecache.WithResolver(d.Resolve))
}

// manifestTypes is the same for Fetch and Resolve, because a manifest's digest depends on it.
var manifestTypes = []string{schema2.MediaTypeManifest, ocispec.MediaTypeImageManifest}

// Fetch reads an image's config. The image names its registry's host, and the pull
// secret is a .dockerconfigjson, or nil.
func (d Distribution) Fetch(ctx context.Context, image string, pullSecret []byte) (config ocispec.Image, _ error) {
	s, err := d.signIn(ctx, image, pullSecret)
	if err != nil {
		return config, err
	}
	repository, err := client.NewRepository(s.path, s.baseURL, s.transport)
	if err != nil {
		return config, err
	}
	manifests, err := repository.Manifests(ctx)
	if err != nil {
		return config, err
	}
	options := []distribution.ManifestServiceOption{distribution.WithManifestMediaTypes(manifestTypes)}
	if s.digest == "" {
		options = append(options, distribution.WithTag(s.tag))
	}
	manifest, err := manifests.Get(ctx, s.digest, options...)
	if err != nil {
		return config, fmt.Errorf("reading the manifest: %w", err)
	}
	var descriptor distribution.Descriptor
	switch m := manifest.(type) {
	case *schema2.DeserializedManifest:
		descriptor = m.Config
	case *ocischema.DeserializedManifest:
		descriptor = m.Config
	default:
		return config, fmt.Errorf("%s is not a single-platform image", image)
	}
	blob, err := repository.Blobs(ctx).Get(ctx, descriptor.Digest)
	if err != nil {
		return config, fmt.Errorf("reading the config: %w", err)
	}
	err = json.Unmarshal(blob, &config)
	return config, err
}

// Resolve returns an image's digest. It sends the HEAD itself, because the client's Tags.Get takes
// no digest, and follows a refused HEAD with a GET.
func (d Distribution) Resolve(ctx context.Context, image string, pullSecret []byte) (string, error) {
	s, err := d.signIn(ctx, image, pullSecret)
	if err != nil {
		return "", err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodHead, s.manifestURL(), nil)
	if err != nil {
		return "", err
	}
	req.Header["Accept"] = manifestTypes
	resp, err := (&http.Client{Transport: s.transport}).Do(req)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("resolving %s: %w", image, &client.UnexpectedHTTPStatusError{Status: resp.Status})
	}
	return resp.Header.Get("Docker-Content-Digest"), nil
}

// The ways in which a mirror cannot be used.
var (
	ErrMirrorThrottled = errors.New("the mirror is rate limited")
	ErrMirrorDown      = errors.New("the mirror is down")
)

// CheckMirror pings a mirror. While the mirror's breaker is open, the ping fails at once and is not
// sent, except as a probe. Use the source this time, but do not remember the mirror as dead: asking
// again costs nothing, and the throttle notices when it has recovered.
func (d Distribution) CheckMirror(ctx context.Context, host string) error {
	// Without Optional, a refusal would bring the key back although the source has served it.
	// Without Fresh, a remembered challenge would answer for a mirror that has stopped.
	_, err := d.ping(httpcache.Fresh(throttle.Optional(ctx)), "https://"+host)
	switch {
	case err == nil:
		return nil
	case breaker.Classify(err).Throttled:
		return ErrMirrorThrottled
	}
	return fmt.Errorf("%w: %w", ErrMirrorDown, err)
}

// ping asks a registry how to sign in.
func (d Distribution) ping(ctx context.Context, baseURL string) (challenge.Manager, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, baseURL+"/v2/", nil)
	if err != nil {
		return nil, err
	}
	resp, err := (&http.Client{Transport: d.transport}).Do(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusUnauthorized {
		return nil, fmt.Errorf("pinging the registry: %w", client.HandleErrorResponse(resp))
	}
	challenges := challenge.NewSimpleManager()
	return challenges, challenges.AddResponse(resp)
}

// An imageSession is the way to one image, with one context and one pull secret.
type imageSession struct {
	baseURL   string
	path      reference.Named
	tag       string
	digest    digest.Digest // which beats the tag
	transport http.RoundTripper
}

func (s imageSession) manifestURL() string {
	return s.baseURL + "/v2/" + s.path.Name() + "/manifests/" + cmp.Or(s.digest.String(), s.tag)
}

func (d Distribution) signIn(ctx context.Context, image string, pullSecret []byte) (s imageSession, _ error) {
	ref, err := reference.ParseNamed(image)
	if err != nil {
		return s, fmt.Errorf("bad image %q: %w", image, err)
	}
	s.baseURL, s.tag = "https://"+reference.Domain(ref), "latest"
	if tagged, ok := ref.(reference.Tagged); ok {
		s.tag = tagged.Tag()
	}
	if digested, ok := ref.(reference.Digested); ok {
		s.digest = digested.Digest()
	}
	if s.path, err = reference.WithName(reference.Path(ref)); err != nil {
		return s, err
	}
	account, err := accountFor(reference.Domain(ref), pullSecret)
	if err != nil {
		return s, err
	}
	challenges, err := d.ping(ctx, s.baseURL)
	if err != nil {
		return s, err
	}
	// The token handler sends requests of its own, so it needs the context too. The authorizer
	// goes outside, so that the throttle sees each request's credential.
	base := withContext{ctx, d.transport}
	tokens := auth.NewTokenHandler(base, account, s.path.Name(), "pull")
	s.transport = transport.NewTransport(base, auth.NewAuthorizer(challenges, tokens, auth.NewBasicHandler(account)))
	return s, nil
}

// account is an [auth.CredentialStore]. The zero value is anonymous.
type account struct{ user, password string }

func accountFor(host string, pullSecret []byte) (a account, _ error) {
	if len(pullSecret) == 0 {
		return a, nil
	}
	var config struct {
		Auths map[string]struct{ Auth []byte }
	}
	if err := json.Unmarshal(pullSecret, &config); err != nil {
		return a, fmt.Errorf("reading the pull secret: %w", err)
	}
	a.user, a.password, _ = strings.Cut(string(config.Auths[host].Auth), ":")
	return a, nil
}

func (a account) Basic(*url.URL) (user, password string) { return a.user, a.password }
func (account) RefreshToken(*url.URL, string) string     { return "" }
func (account) SetRefreshToken(*url.URL, string, string) {}
