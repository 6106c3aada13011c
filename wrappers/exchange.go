package wrappers

import (
	"cmp"
	"hash/maphash"
	"net/http"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/internal/httplimit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/quota"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

var identitySeed = maphash.MakeSeed()

// describe returns what the engine needs to know of a request.
func describe(req *http.Request) engine.Request {
	r := engine.Request{Request: quota.Request{Method: cmp.Or(req.Method, http.MethodGet)}}
	r.Cheap = req.Method == http.MethodHead || req.Method == http.MethodOptions || req.Header.Get("If-None-Match") != ""
	if req.URL != nil {
		r.Path = req.URL.Path
		r.Identity = identity(req)
	}
	return r
}

// identity returns a number that a client's retry of a GET or HEAD shares, and zero for any other
// request. Two writes can differ only in their bodies, and a body is the client's alone to read.
func identity(req *http.Request) uint64 {
	method := cmp.Or(req.Method, http.MethodGet)
	if method != http.MethodGet && method != http.MethodHead {
		return 0
	}
	return maphash.Comparable(identitySeed, [...]string{method, req.URL.String(), req.Header.Get("Range"), req.Header.Get("Authorization")})
}

// read returns what a response says about its upstream's limit.
func read(resp *http.Response) upstream.Answer {
	reading := httplimit.Read(resp, time.Now())
	answer := upstream.Answer{Reached: true, Refused: reading.Refused, RetryAfter: reading.RetryAfter}
	if len(reading.Quotas) > 0 && reading.Quotas[0].Reset > 0 {
		tightest := reading.Quotas[0]
		answer.Quota = &quota.Announcement{Resource: tightest.Name, Remaining: tightest.Remaining, Reset: tightest.Reset, Soonest: tightest.Refill}
	}
	return answer
}
