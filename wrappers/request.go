package wrappers

import (
	"cmp"
	"hash/maphash"
	"net/http"
	"path"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
)

var hashSeed = maphash.MakeSeed()

// credentialHeaders are where clients say who is asking.
var credentialHeaders = []string{"Authorization", "Cookie", "Private-Token", "X-Api-Key", "X-Auth-Token", "X-Vault-Namespace", "X-Vault-Token"}

// describe returns what the engine needs to know of a request. The body is the client's alone to read.
func describe(req *http.Request) (r engine.Request) {
	if req.URL == nil {
		return r
	}
	method := cmp.Or(req.Method, http.MethodGet)
	isRead := method == http.MethodGet || method == http.MethodHead
	r.Write = !isRead && method != http.MethodOptions
	r.Free = method == http.MethodHead || method == http.MethodOptions || req.Header.Get("If-None-Match") != ""

	// The last segment but one is the type of resource, as in /v2/NAME/manifests/TAG. /graphql has only one.
	sort := path.Base(path.Dir(req.URL.Path))
	if sort == "/" {
		sort = req.URL.Path
	}
	r.Shape = maphash.Comparable(hashSeed, shape{method, sort, r.Free})

	var h maphash.Hash
	h.SetSeed(hashSeed)
	maphash.WriteComparable(&h, req.URL.User.String())
	for _, name := range credentialHeaders {
		maphash.WriteComparable(&h, req.Header.Get(name))
	}
	r.Credential = h.Sum64()
	maphash.WriteComparable(&h, [...]string{method, req.URL.Scheme, req.URL.Host, req.URL.Path, req.URL.RawQuery, req.Header.Get("Range")})
	// Two writes with one URL can differ in their bodies, so only a read is known to be the same.
	r.ID, r.Identical = h.Sum64(), isRead && !hasBody(req)

	// This is net/http's own rule for sending a request a second time.
	_, hasKey := req.Header["Idempotency-Key"]
	_, hasOldKey := req.Header["X-Idempotency-Key"]
	r.Resendable = (!r.Write || hasKey || hasOldKey) && (!hasBody(req) || req.GetBody != nil)
	return r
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
