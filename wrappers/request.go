package wrappers

import (
	"cmp"
	"hash/maphash"
	"net/http"
	"net/url"
	"path"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/httplimit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/identity"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

var hashSeed = maphash.MakeSeed()

// describe returns what the policy needs to know of a request. The body is the client's alone to read.
func describe(req *http.Request) (r upstream.Request) {
	if req.URL == nil {
		return r
	}
	method := cmp.Or(req.Method, http.MethodGet)
	isRead := method == http.MethodGet || method == http.MethodHead
	r.HTTP, r.Request, r.Path = true, identity.Of(req), pathOf(req.URL)
	r.Write = !isRead && method != http.MethodOptions
	r.Ping = isRead && req.URL.Path == "/v2/"
	r.MayBeFree = method == http.MethodHead || method == http.MethodOptions || len(req.Header["If-None-Match"]) > 0

	// The last segment but one is the type of resource, as in /v2/NAME/manifests/TAG. /graphql has only one.
	dir, _ := path.Split(req.URL.Path)
	sort := path.Base(dir)
	if sort == "/" {
		sort = req.URL.Path
	}
	r.Shape = maphash.Comparable(hashSeed, shape{method, sort, r.MayBeFree})

	// Two writes with one URL can differ in their bodies, so only a read is known to be the same.
	r.Identical = isRead && !hasBody(req)
	canRewind := !hasBody(req) || req.GetBody != nil
	r.Resendable = canRewind && isIdempotent(req, r.Write)
	return r
}

// isIdempotent is net/http's own rule for sending a request a second time.
func isIdempotent(req *http.Request, write bool) bool {
	if !write {
		return true
	}
	_, hasKey := req.Header["Idempotency-Key"]
	_, hasOldKey := req.Header["X-Idempotency-Key"]
	return hasKey || hasOldKey
}

func pathOf(u *url.URL) uint64 { return maphash.Comparable(hashSeed, [...]string{u.Host, u.Path}) }

// read returns what the policy needs to know of a response.
func read(resp *http.Response) upstream.Answer {
	a := upstream.Answer{Reading: httplimit.Read(resp, time.Now()), Reached: true}
	if resp.StatusCode == http.StatusUnauthorized {
		a.Challenge = true
		if realm := httplimit.Realm(resp.Header); realm != nil {
			a.Realm = pathOf(realm)
		}
	}
	return a
}

// shape is what the requests that spend one quota have in common.
type shape struct {
	method, sort string
	free         bool
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// rewind returns a request that can be sent again.
func rewind(req *http.Request) (_ *http.Request, err error) {
	again := *req
	if hasBody(req) {
		again.Body, err = req.GetBody()
	}
	return &again, err
}
