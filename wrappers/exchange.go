package wrappers

import (
	"cmp"
	"hash/maphash"
	"io"
	"net/http"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/internal/httplimit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/quota"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// maxIdentityBytes is the longest body that is read to recognise a retry of its request.
const maxIdentityBytes = 16 << 10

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

// identity returns a number that a client's retry of the request shares. It is zero if the body
// cannot be read twice, since then two different requests could pass for one.
func identity(req *http.Request) uint64 {
	var h maphash.Hash
	h.SetSeed(identitySeed)
	invocation := req.Header.Get("Amz-Sdk-Invocation-Id") // AWS's SDKs keep it through their retries
	maphash.WriteComparable(&h, [...]string{req.Method, req.URL.Host, req.URL.Path, req.URL.RawQuery, req.Header.Get("Range"), invocation})
	if invocation != "" || req.Body == nil || req.Body == http.NoBody {
		return h.Sum64()
	}
	if req.GetBody == nil || req.ContentLength <= 0 || req.ContentLength > maxIdentityBytes {
		return 0
	}
	body, err := req.GetBody()
	if err != nil {
		return 0
	}
	defer func() { _ = body.Close() }()
	if _, err := io.CopyN(&h, body, req.ContentLength); err != nil {
		return 0
	}
	return h.Sum64()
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
