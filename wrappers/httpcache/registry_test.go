package httpcache_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/httpcache"
)

const (
	ping      = "https://registry.test/v2/"
	manifest  = ping + "app/manifests/1"
	realm     = "https://auth.test/token"
	tokenURL  = realm + "?service=registry.test&scope=repository:app:pull"
	challenge = `Bearer service="registry.test", realm="` + realm + `"`
)

// serveRegistry rejects every request to the registry, and numbers the tokens, which have further fields.
func (r *rig) serveRegistry(fields string) {
	issued := 0
	r.serve(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Host == "registry.test" {
			fixed(http.StatusUnauthorized, "sign in", "WWW-Authenticate", challenge)(w, req)
			return
		}
		issued++
		fixed(http.StatusOK, fmt.Sprintf(`{"token":"t%d"%s}`, issued, fields))(w, req)
	})
}

type grant struct {
	Token    string    `json:"token"`
	IssuedAt time.Time `json:"issued_at"`
}

func (r *rig) wantToken(want string, header ...string) (g grant) {
	r.Helper()
	got := r.get(tokenURL, header...)
	if err := json.Unmarshal([]byte(got.body), &g); err != nil || g.Token != want {
		r.Errorf("got %+v, want the token %s", got, want)
	}
	return g
}

func TestAChallengeIsRememberedForAMinute(t *testing.T) {
	run(t, defaults, func(r *rig) {
		r.serveRegistry("")
		for _, wait := range []time.Duration{0, 59 * time.Second, time.Second} {
			time.Sleep(wait)
			if got := r.get(ping); got.status != http.StatusUnauthorized || got.body != "sign in" || got.header.Get("WWW-Authenticate") != challenge {
				r.Errorf("got %+v", got)
			}
		}
		r.wantSent(2, 0)
		for range 2 {
			r.do(request(httpcache.Fresh(r.Context()), http.MethodGet, ping))
			r.get(ping, "Authorization", "Basic wrong")
			r.get(manifest)
		}
		r.wantSent(6, 0)
	})
}

func TestATokenIsRememberedForHalfOfItsLifeWhateverReuseSays(t *testing.T) {
	longReuse := throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{"*": {Reuse: time.Hour}}}
	for fields, want := range map[string]time.Duration{
		"":                  30 * time.Second,
		`,"expires_in":300`: 150 * time.Second,
		`,"expires_in":300,"issued_at":"1999-12-31T23:59:00Z"`: 90 * time.Second, // virtual time starts a minute later
		`,"expires_in":300,"issued_at":"2030-01-01T00:00:00Z"`: 150 * time.Second,
	} {
		for _, o := range []throttle.Options{defaults, longReuse} {
			run(t, o, func(r *rig) {
				r.serveRegistry(fields)
				r.get(ping)
				together(10, func(int) { r.wantToken("t1") })
				time.Sleep(want - time.Second)
				r.wantToken("t1")
				time.Sleep(time.Second)
				r.wantToken("t2")
			})
		}
	}
}

func TestARememberedTokenSaysWhenItWasIssued(t *testing.T) {
	run(t, defaults, func(r *rig) {
		r.serveRegistry("")
		r.get(ping)
		issued := time.Now().Truncate(time.Second)
		r.wantToken("t1")
		time.Sleep(20 * time.Second)
		if got := r.wantToken("t1").IssuedAt; !got.Equal(issued) {
			r.Errorf("issued_at is %v, want %v", got, issued)
		}
	})
}

func TestARejectionDropsOnlyItsOwnToken(t *testing.T) {
	for _, method := range []string{http.MethodGet, http.MethodPut} {
		run(t, defaults, func(r *rig) {
			r.serveRegistry("")
			r.get(manifest) // some clients send no ping
			r.wantToken("t1", "Authorization", "Basic alice")
			r.wantToken("t2", "Authorization", "Basic bob")
			r.do(request(r.Context(), method, manifest, "Authorization", "Bearer t1"))
			r.wantToken("t3", "Authorization", "Basic alice")
			r.wantToken("t2", "Authorization", "Basic bob")
		})
	}
}

func TestTokensThatAreNotRemembered(t *testing.T) {
	for _, fields := range []string{`,"refresh_token":"r"`, `,"access_token":"another"`, `,"expires_in":"soon"`, `,"expires_in":-1`} {
		run(t, withReuse, func(r *rig) {
			r.serveRegistry(fields)
			r.get(ping)
			r.wantToken("t1")
			r.wantToken("t2")
		})
	}
	run(t, defaults, func(r *rig) { // no registry has named the realm
		r.serveRegistry("")
		r.wantToken("t1")
		r.wantToken("t2")
	})
}
