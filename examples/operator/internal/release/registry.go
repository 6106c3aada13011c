// Package release reads release images from a container registry.
package release

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// VersionLabel is the image label that holds a release's version.
const VersionLabel = "org.opencontainers.image.version"

// Info is what the operator needs from an image. It is plain data, so it can be
// cached: a v1.Image would keep the context of the reconcile that fetched it.
type Info struct {
	Version string
}

// Lookup finds the Info of an image. [Registry.Fetch] is one, and so is the
// Lookup method of a cache in front of it.
type Lookup func(ctx context.Context, image string, pullSecret []byte) (Info, error)

// Registry asks the registry every time.
//
// It signs in with the pod's own Docker config and so ignores pullSecret. With a
// secret for each tenant, use it here, and the cache will keep tenants apart.
type Registry struct {
	Transport http.RoundTripper
	// Throttled, if set, reports whether a Throttle brings refused keys back just now. The client
	// then leaves a 429 to it, and does not sleep in the worker for one second and then three.
	// That suits only a reconciler to which a refusal is a wait, and no failure.
	Throttled func() bool
}

// serverErrors are the statuses that the client retries under a Throttle.
var serverErrors = []int{
	http.StatusRequestTimeout, http.StatusInternalServerError, http.StatusBadGateway,
	http.StatusServiceUnavailable, http.StatusGatewayTimeout,
}

// Fetch reads an image's manifest and config.
func (r Registry) Fetch(ctx context.Context, image string, _ []byte) (Info, error) {
	ref, err := name.ParseReference(image)
	if err != nil {
		return Info{}, err
	}
	img, err := remote.Image(ref, r.options(ctx)...)
	if err != nil {
		return Info{}, fmt.Errorf("reading the manifest: %w", err)
	}
	config, err := img.ConfigFile()
	if err != nil {
		return Info{}, fmt.Errorf("reading the config: %w", err)
	}
	return Info{Version: config.Config.Labels[VersionLabel]}, nil
}

// Resolve returns an image's digest. It sends a HEAD, which is cheaper than a
// Fetch and which some registries do not count.
func (r Registry) Resolve(ctx context.Context, image string, _ []byte) (string, error) {
	ref, err := name.ParseReference(image)
	if err != nil {
		return "", err
	}
	desc, err := remote.Head(ref, r.options(ctx)...)
	if err != nil {
		return "", fmt.Errorf("resolving the tag: %w", err)
	}
	return desc.Digest.String(), nil
}

// Scan checks that an image's tag is among those of its repository. That takes two
// requests: go-containerregistry's ping, and the list. A nil auth means the pod's Docker config.
func (r Registry) Scan(ctx context.Context, image string, auth authn.Authenticator) error {
	tag, err := name.NewTag(image)
	if err != nil {
		return err
	}
	options := r.options(ctx)
	if auth != nil { // the client takes a keychain or an authenticator, and not both
		options = append(options, remote.WithAuthFromKeychain(nil), remote.WithAuth(auth))
	}
	tags, err := remote.List(tag.Repository, options...)
	if err != nil {
		return fmt.Errorf("listing the tags: %w", err)
	}
	if !slices.Contains(tags, tag.TagStr()) {
		return fmt.Errorf("%s has no tag %q", tag.Repository, tag.TagStr())
	}
	return nil
}

func (r Registry) options(ctx context.Context) []remote.Option {
	options := []remote.Option{
		remote.WithContext(ctx), // tells the transport which key a refusal holds
		remote.WithTransport(r.Transport),
		remote.WithAuthFromKeychain(authn.DefaultKeychain),
	}
	if r.Throttled != nil && r.Throttled() {
		options = append(options, remote.WithRetryStatusCodes(serverErrors...))
	}
	return options
}
