package release

import (
	"context"
	"fmt"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// WithMirror returns a Lookup that asks the mirror for an image's repository and
// tag or digest, and asks the image's own registry if that fails for any reason.
// The mirror is a host, with a port if it needs one.
func WithMirror(mirror string, lookup Lookup) (Lookup, error) {
	registry, err := name.NewRegistry(mirror, name.StrictValidation)
	if err != nil {
		return nil, fmt.Errorf("the mirror must be a host or host:port: %w", err)
	}
	return func(ctx context.Context, image string, pullSecret []byte) (Info, error) {
		ref, err := name.ParseReference(image)
		if err != nil {
			return Info{}, err
		}
		// Without Optional, a refusal by the mirror would hold the key and run it
		// again, even though the source has answered.
		info, err := lookup(throttle.Optional(ctx), onRegistry(registry, ref).Name(), pullSecret)
		if err == nil {
			return info, nil
		}
		return lookup(ctx, image, pullSecret)
	}, nil
}

func onRegistry(registry name.Registry, ref name.Reference) name.Reference {
	repository := registry.Repo(ref.Context().RepositoryStr())
	_, byDigest := ref.(name.Digest)
	if byDigest {
		return repository.Digest(ref.Identifier())
	}
	return repository.Tag(ref.Identifier())
}
