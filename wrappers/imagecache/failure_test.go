package imagecache

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// The messages are modelled on those of registry clients.
func TestDenialIsNeverHiddenByAStaleValue(t *testing.T) {
	const image, url = "quay.io/forbidden/not_found:404", "https://quay.io/v2/forbidden/not_found/manifests/404"
	causes := map[error]bool{
		statusError(502):                           false,
		fmt.Errorf("pull: %w", statusError(404)):   true,
		errors.Join(errThrottled, errUnauthorized): true,
	}
	for text, denied := range map[string]bool{
		"GET " + url + ": UNAUTHORIZED: access to the requested resource is not authorized": true,
		"HEAD " + url + ": unexpected status code 404 Not Found":                            true,
		"GET " + url + ": MANIFEST_UNKNOWN: manifest unknown; map[Tag:404]":                 true,
		"GET " + url + ": 401":                          true,
		"unknown tag=404":                               true,
		"reading " + image + ": status 403":             true,
		"mirror: connection refused\nmanifest unknown":  true,
		`{"errors":[{"code":"DENIED","message":"no"}]}`: true,
		"rpc error: code = PermissionDenied desc = no":  true,
		"api error ExpiredTokenException: it is old":    true,

		`Get "` + url + `": dial tcp: lookup quay.io: no such host`: false,
		"reading " + image + ": 503 Service Unavailable":            false,
		"dial tcp 192.0.2.1:443: connect: permission denied":        false,
		"403 Forbidden: API rate limit exceeded":                    false,
		`decoding tag "404": read 404 bytes`:                        false,
	} {
		causes[errors.New(text)] = denied
	}
	for cause, denied := range causes {
		bothModes(t, func(f *fixture) {
			f.want(image, "a", "one")
			time.Sleep(ttl)
			for _, err := range []error{cause, errDown} { // nor does an outage bring a denied value back
				if f.fail(err); denied {
					f.wantErr(image, "a", err)
				} else {
					f.want(image, "a", "one")
				}
				time.Sleep(time.Hour)
			}
		})
	}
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

func TestTheErrorBehindAStaleValueIsLoggedNowAndThen(t *testing.T) {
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

func TestOneSecretsErrorIsNotAnothers(t *testing.T) {
	for _, cause := range []error{errThrottled, errDown, errUnauthorized} {
		for _, sharing := range []func(*fixture) Option{
			func(f *fixture) Option { return WithResolver(f.resolve) },
			func(*fixture) Option { return WithSharedCredentials() },
		} {
			plain.run(t, func(f *fixture) {
				f.slow(time.Second)
				f.cache = open(f.T, f.throttle, func(ctx context.Context, image string, secret []byte) (string, error) {
					if value, err := f.fetch(ctx, image, secret); string(secret) != "first" {
						return value, err
					}
					return "", cause
				}, sharing(f))
				go f.wantErr(app, "first", cause)
				time.Sleep(time.Millisecond)
				together(3, func(i int) { f.want(app, fmt.Sprint("tenant", i), "one") })
			})
		}
	}
}

func TestNilPointerAsAnErrorCrashesNothing(t *testing.T) {
	bothModes(t, func(f *fixture) {
		f.fail((*fs.PathError)(nil))
		_, err := f.cache.Lookup(f.Context(), app, nil)
		wantMessage(f.T, err, "panic in the lookup")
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
		if took := time.Since(began); took > 5*time.Second {
			f.Errorf("the lookups took %v", took)
		}
	}, WithSharedCredentials())
}
