package httpcache

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/httplimit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/identity"
)

const (
	registryRoot = "/v2/"
	// challengeLifetime is short, since some clients take an answer to their ping for a sign of life.
	challengeLifetime = time.Minute
	// defaultTokenSeconds is the lifetime that the token protocol gives a token with no expires_in.
	defaultTokenSeconds = 60
)

// realmKey marks a URL that a registry has named as the source of its tokens.
func realmKey(u *url.URL) identity.ID {
	return identity.Hash([...]string{"realm", u.Scheme, u.Host, u.Path})
}

// tokenKey marks a token that no registry has rejected.
func tokenKey(token string) identity.ID { return identity.Hash([...]string{"token", token}) }

// isChallenge reports whether a response tells a client that has not signed in yet how to do so.
func isChallenge(req *http.Request, id identity.Request, resp *http.Response) bool {
	isPing := req.URL.Path == registryRoot && id.Credential == 0
	return isPing && resp.StatusCode == http.StatusUnauthorized && resp.Header.Get("Www-Authenticate") != ""
}

// noteRejection forgets a token that a response rejects, and learns the realm that it names.
// Some registries answer a token that lacks a right with 403, and the right may have been granted since.
func (s *store) noteRejection(req *http.Request, resp *http.Response) {
	isDenial := resp.StatusCode == http.StatusUnauthorized || resp.StatusCode == http.StatusForbidden
	if !isDenial {
		return
	}
	if _, token, ok := strings.Cut(req.Header.Get("Authorization"), " "); ok {
		s.drop(tokenKey(token))
	}
	if !strings.HasPrefix(req.URL.Path, registryRoot) {
		return
	}
	if realm := httplimit.Realm(resp.Header); realm != nil {
		s.mark(realmKey(realm))
	}
}

func (s *store) isTokenRequest(req *http.Request) bool {
	query := req.URL.RawQuery
	hasParameters := strings.Contains(query, "service=") || strings.Contains(query, "scope=")
	return hasParameters && s.isMarked(realmKey(req.URL))
}

// isCurrentHandshake reports whether a challenge or a token may still be given out.
func (s *store) isCurrentHandshake(a *answer) bool {
	if !time.Now().Before(a.until) {
		return false
	}
	return a.code == http.StatusUnauthorized || s.isMarked(a.token)
}

// acceptToken makes a realm's answer one that can be given out for the first half of its token's
// life. It reports false for one that has no token, or has a refresh token, which never expires.
func (s *store) acceptToken(a *answer) bool {
	var grant struct {
		Token        string    `json:"token"`
		AccessToken  string    `json:"access_token"`
		RefreshToken string    `json:"refresh_token"`
		ExpiresIn    int32     `json:"expires_in"`
		IssuedAt     time.Time `json:"issued_at"`
	}
	if json.Unmarshal(a.body, &grant) != nil || grant.RefreshToken != "" {
		return false
	}
	token := cmp.Or(grant.AccessToken, grant.Token)
	// A client may use either of two different tokens, and only one could be watched for a rejection.
	if token == "" || token != cmp.Or(grant.Token, token) {
		return false
	}
	issued := a.sent
	if grant.IssuedAt.IsZero() {
		a.addIssuedAt()
	} else if grant.IssuedAt.Before(issued) { // the realm has a cache of its own
		issued = grant.IssuedAt
	}
	a.until = issued.Add(time.Duration(cmp.Or(grant.ExpiresIn, defaultTokenSeconds)) * time.Second / 2)
	a.token = tokenKey(token)
	s.mark(a.token)
	return true
}

// addIssuedAt dates a token. A client would otherwise count its life from when the cache gave it out.
func (a *answer) addIssuedAt() {
	// The body has been decoded as an object once, so neither call can fail.
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(a.body, &fields)
	fields["issued_at"] = strconv.AppendQuote(nil, a.sent.UTC().Format(time.RFC3339))
	a.body, _ = json.Marshal(fields)
	a.contentLength = int64(len(a.body))
	a.header.Del("Content-Length")
}
