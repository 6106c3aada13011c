package imagecache

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
)

// messages are modelled on those of registry clients. IMAGE, PATH and TAG stand
// for what a tenant chooses.
var messages = map[string]kind{
	"GET https://quay.io/v2/PATH/manifests/TAG: UNAUTHORIZED: access to the requested resource is not authorized": denied,
	"HEAD https://quay.io/v2/PATH/manifests/TAG: unexpected status code 404 Not Found":                            denied,
	"GET https://quay.io/v2/PATH/manifests/TAG: MANIFEST_UNKNOWN: manifest unknown; map[Tag:TAG]":                 denied,
	`Get "https://quay.io/v2/PATH/manifests/TAG": dial tcp: lookup quay.io: no such host`:                         outage,

	"unknown tag=TAG":                    denied,
	"unauthorized":                       denied,
	"IMAGE: not found":                   denied,
	"reading IMAGE: status 403":          denied,
	"denied: requested access is denied": denied,
	"mirror: connection refused\nIMAGE: manifest unknown": denied,
	`{"errors":[{"code":"DENIED","message":"no"}]}`:       denied,
	"reading IMAGE: 503 Service Unavailable":              outage,
	"tag TAG: connection reset by peer":                   outage,
	"dial tcp 192.0.2.1:443: connect: permission denied":  outage,
	"IMAGE: toomanyrequests: slow down":                   outage,
	"403 Forbidden: API rate limit exceeded":              outage,
	"IMAGE: context deadline exceeded":                    outage,
	"decoding IMAGE: invalid character 'x'":               unknown,
	`decoding tag "TAG": read 404 bytes`:                  unknown,
}

func checkMessages(t *testing.T, path, tag string) {
	image := "quay.io/" + path + ":" + tag
	r, err := parse(image)
	if err != nil || r.image != image || isDigest(image) {
		return
	}
	for message, want := range messages {
		text := strings.NewReplacer("IMAGE", image, "PATH", path, "TAG", tag).Replace(message)
		// Whether it is throttling is for package breaker to say.
		sig := breaker.Classify(errors.New(message))
		if got := newFailure(errors.New(text), sig, "", query{ref: r}).kind; got != want {
			t.Errorf("kind of %q is %d, want %d", text, got, want)
		}
	}
}

func FuzzImageNameDoesNotChangeTheKind(f *testing.F) {
	for _, name := range []string{
		"app", "unauthorized", "denied", "forbidden", "not_found", "not-found", "found", "unknown", "manifest",
		"404", "503", "status", "connect", "refused",
	} {
		f.Add(name, name)
		f.Add("team/"+name, strings.ToUpper(name)+".")
	}
	f.Fuzz(checkMessages)
}

func FuzzReadKind(f *testing.F) {
	for message := range messages {
		f.Add(message)
	}
	f.Add(strings.Repeat("body ", maxTextBytes))
	f.Fuzz(func(t *testing.T, text string) {
		if got := readKind(text+"\npull: manifest unknown", app); got != denied {
			t.Errorf("%q hides a denial that follows it", text)
		}
	})
}

func TestSecretIsConcealed(t *testing.T) {
	const secret = `{"auths":{"quay.io":{"auth":"aHVudGVyMg=="}}}`
	for _, format := range []string{"%w: %s", "%w: %q"} {
		plain.run(t, func(f *fixture) {
			f.fail(fmt.Errorf(format, errUnauthorized, secret))
			_, err := f.cache.Lookup(f.Context(), app, []byte(secret))
			if !errors.Is(err, errUnauthorized) || strings.Contains(err.Error(), "aHVudGVyMg") {
				f.Errorf("error is %v, want the cause without the secret", err)
			}
		})
	}
}
