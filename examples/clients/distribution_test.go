package clients

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/docker/distribution/manifest/schema2"
	"github.com/opencontainers/go-digest"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

const releaseConfig = `{"config":{"Labels":{"version":"4.19"}}}`

var releaseManifest = fmt.Sprintf(`{"schemaVersion":2,"mediaType":%q,"config":{"digest":%q}}`,
	schema2.MediaTypeManifest, digest.FromString(releaseConfig))

// tokenRegistry serves one image to those who get a token with the password "right".
type tokenRegistry struct {
	*httptest.Server
	host string

	mu       sync.Mutex
	requests []string // such as "GET token"
}

// startTokenRegistry refuses the first request of a kind, if one is named.
func startTokenRegistry(t *testing.T, refused string) *tokenRegistry {
	r := &tokenRegistry{}
	refusing := refuseFirst(`{"errors":[{"code":"TOOMANYREQUESTS"}]}`, r.answer)
	r.Server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		request := req.Method + " " + registryEndpoint(req)
		r.mu.Lock()
		r.requests = append(r.requests, request)
		r.mu.Unlock()
		if request == refused {
			refusing(w, req)
		} else {
			r.answer(w, req)
		}
	}))
	t.Cleanup(r.Close)
	r.host = r.Listener.Addr().String()
	return r
}

func registryEndpoint(req *http.Request) string {
	for _, endpoint := range []string{"token", "manifests", "blobs"} {
		if strings.Contains(req.URL.Path, endpoint) {
			return endpoint
		}
	}
	return "ping"
}

func (r *tokenRegistry) answer(w http.ResponseWriter, req *http.Request) {
	_, password, _ := req.BasicAuth()
	switch endpoint := registryEndpoint(req); {
	case endpoint == "token" && password == "right":
		reply(http.StatusOK, `{"token":"granted"}`)(w, req)
	case req.Header.Get("Authorization") != "Bearer granted":
		w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="https://%s/token",service="test"`, req.Host))
		reply(http.StatusUnauthorized, "who are you?")(w, req)
	case endpoint == "manifests":
		w.Header().Set("Content-Type", schema2.MediaTypeManifest)
		w.Header().Set("Docker-Content-Digest", digest.FromString(releaseManifest).String())
		reply(http.StatusOK, releaseManifest)(w, req)
	default:
		reply(http.StatusOK, releaseConfig)(w, req)
	}
}

func (r *tokenRegistry) count(request string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(r.requests), func(got string) bool { return got != request }))
}

func (r *tokenRegistry) pullSecret(t *testing.T, userAndPassword string) []byte {
	auth, err := json.Marshal([]byte(userAndPassword))
	must(t, err)
	return fmt.Appendf(nil, `{"auths":{%q:{"auth":%s}}}`, r.host, auth)
}

func TestDistributionBringsAKeyBackWhicheverRequestIsRefused(t *testing.T) {
	t.Parallel()
	for _, refused := range []string{"GET ping", "GET token", "HEAD manifests", "GET manifests", "GET blobs"} {
		t.Run(refused, func(t *testing.T) {
			t.Parallel()
			r, th := startTokenRegistry(t, refused), newThrottle(t, throttle.Options{})
			d, image, secret := NewDistribution(th, r.Client().Transport), r.host+"/ocp/release:4.19", r.pullSecret(t, "a:right")
			defer d.Close()
			checkComesBack(t, th, func(ctx context.Context) error {
				if _, err := d.Resolve(ctx, image, secret); err != nil {
					return err
				}
				return errorOf(d.Fetch(ctx, image, secret))
			})
		})
	}
}

func TestDistributionsCacheFetchesOnceAndChecksEverySecret(t *testing.T) {
	t.Parallel()
	r := startTokenRegistry(t, "")
	d := NewDistribution(newThrottle(t, throttle.Options{}), r.Client().Transport)
	defer d.Close()
	cache := d.NewCache("releases")
	defer cache.Close()
	byTag, byDigest := r.host+"/ocp/release:4.19", r.host+"/ocp/release@"+digest.FromString(releaseManifest).String()
	for account, image := range map[string]string{"a:right": byTag, "b:right": byTag, "c:right": byDigest} {
		config, err := cache.Lookup(t.Context(), image, r.pullSecret(t, account))
		if err != nil || config.Config.Labels["version"] != "4.19" {
			t.Errorf("%s got %+v, %v", account, config, err)
		}
	}
	if heads, gets := r.count("HEAD manifests"), r.count("GET manifests"); heads != 3 || gets != 1 {
		t.Errorf("%d HEADs and %d GETs of the manifest, want 3 and 1", heads, gets)
	}
	if pings, tokens := r.count("GET ping"), r.count("GET token"); pings != 1 || tokens != 3 {
		t.Errorf("%d pings and %d tokens, want 1 and 3", pings, tokens)
	}
	for _, secret := range [][]byte{r.pullSecret(t, "d:wrong"), nil, []byte("not JSON")} {
		if _, err := cache.Lookup(t.Context(), byTag, secret); err == nil {
			t.Errorf("the secret %q was served", secret)
		}
	}
}

func TestAMirrorWhoseBreakerIsOpenIsNotAskedAndIsNotDown(t *testing.T) {
	t.Parallel()
	r, th := startTokenRegistry(t, ""), newThrottle(t, throttle.Options{BreakerMinCooldown: time.Hour})
	d := NewDistribution(th, r.Client().Transport)
	defer d.Close()
	must(t, d.CheckMirror(t.Context(), r.host))

	for range 10 {
		_ = th.Do(t.Context(), r.host, func(context.Context) error { return errors.New("429 Too Many Requests") })
	}
	runs := runUntilServed(t, th, func(ctx context.Context) error {
		if err := d.CheckMirror(ctx, r.host); !errors.Is(err, ErrMirrorThrottled) {
			t.Errorf("the check returned %v", err)
		}
		return nil
	})
	if len(runs) != 1 || r.count("GET ping") != 1 {
		t.Errorf("%d runs and %d pings, want one run, and only the ping from before", len(runs), r.count("GET ping"))
	}

	r.Close()
	th.Reset(r.host)
	if err := d.CheckMirror(t.Context(), r.host); !errors.Is(err, ErrMirrorDown) {
		t.Errorf("the check of a mirror that has stopped returned %v", err)
	}
}
