package imagecache

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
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
	"mirror: connection refused\nIMAGE: manifest unknown":                denied,
	`{"errors":[{"code":"DENIED","message":"no"}]}`:                      denied,
	"GET https://quay.io/v2/PATH/manifests/TAG: 401":                     denied,
	"rpc error: code = PermissionDenied desc = IMAGE":                    denied,
	"StatusCode: 400, api error ExpiredTokenException: the token is old": denied,
	"RepositoryNotFoundException: no PATH here":                          denied,
	"reading IMAGE: 503 Service Unavailable":                             outage,
	"tag TAG: connection reset by peer":                                  outage,
	"dial tcp 192.0.2.1:443: connect: permission denied":                 outage,
	"IMAGE: toomanyrequests: slow down":                                  outage,
	"403 Forbidden: API rate limit exceeded":                             outage,
	"IMAGE: context deadline exceeded":                                   outage,
	"decoding IMAGE: invalid character 'x'":                              unknown,
	`decoding tag "TAG": read 404 bytes`:                                 unknown,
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

type statusError int

func (statusError) Error() string     { return "the request failed" }
func (e statusError) StatusCode() int { return int(e) }

func TestATypedDenialIsNotMasked(t *testing.T) {
	bothModes(t, func(f *fixture) {
		f.want(app, "", "one")
		time.Sleep(ttl)
		f.fail(statusError(502))
		f.want(app, "", "one")
		time.Sleep(time.Minute)
		f.fail(fmt.Errorf("pull: %w", statusError(404)))
		f.wantErr(app, "", statusError(404))
	})
}

func TestAMaskedErrorOfUnknownKindIsLoggedNowAndThen(t *testing.T) {
	plain.run(t, func(f *fixture) {
		var lines []string
		log := funcr.New(func(_, line string) { lines = append(lines, line) }, funcr.Options{})
		f.cache = open(f.T, newThrottle(f, throttle.Options{Logger: log}), f.fetch)
		f.want(app, "", "one")
		f.fail(errors.New("no matching signatures"))
		for range 30 {
			time.Sleep(time.Minute)
			f.want(app, "", "one")
		}
		if len(lines) != 2 || !strings.Contains(lines[0], "no matching signatures") {
			f.Errorf("the log is %q, want the cause twice", lines)
		}
	})
}

func TestABadSecretLeavesTheSharedStaleValue(t *testing.T) {
	bothModes(t, func(f *fixture) {
		f.want(app, "good", "one")
		time.Sleep(ttl)
		f.wantErr(app, "bad", errUnauthorized)
		f.fail(errThrottled)
		f.want(app, "good", "one")
	}, WithSharedCredentials())
}

func TestOneSecretsRefusalIsNotAnothers(t *testing.T) {
	resolving.run(t, func(f *fixture) {
		f.slow(time.Second)
		f.cache = open(f.T, f.throttle, func(ctx context.Context, image string, secret []byte) (string, error) {
			value, err := f.fetch(ctx, image, secret)
			if string(secret) == "spent" {
				return "", errThrottled
			}
			return value, err
		}, WithResolver(f.resolve))
		together(2, func(i int) {
			if i == 0 {
				f.wantErr(app, "spent", errThrottled)
				return
			}
			time.Sleep(time.Millisecond)
			f.want(app, "good", "one")
		})
	})
}

func TestAStaleValueComesBeforeTheCallersDeadline(t *testing.T) {
	bothModes(t, func(f *fixture) {
		f.want(app, "", "one")
		time.Sleep(ttl)
		f.slow(time.Hour)
		ctx, cancel := context.WithTimeout(f.Context(), 3*time.Second)
		defer cancel()
		if got, err := f.cache.Lookup(ctx, app, nil); got != "one" || ctx.Err() != nil {
			f.Errorf("Lookup = %q, %v, with the context at %v", got, err, ctx.Err())
		}
	})
}

func TestAStaleValueWaitsOnceForAllSecrets(t *testing.T) {
	bothModes(t, func(f *fixture) {
		f.want(app, "", "one")
		time.Sleep(ttl)
		f.slow(4 * time.Second)
		f.fail(errThrottled)
		began := time.Now()
		together(5, func(i int) { f.want(app, fmt.Sprint("secret", i), "one") })
		if took := time.Since(began); took > patience {
			f.Errorf("the lookups took %v", took)
		}
	}, WithSharedCredentials())
}
