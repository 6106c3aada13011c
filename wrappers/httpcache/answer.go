package httpcache

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/identity"
)

// An answer is a copy of a whole response. It never changes once it is stored or shared.
type answer struct {
	status                 string
	code                   int
	proto                  string
	protoMajor, protoMinor int
	contentLength          int64
	uncompressed           bool
	header                 http.Header
	body                   []byte

	sent   time.Time // when its request was, which is the oldest that its contents can be
	writes uint64    // its host's count of writes at that time

	until time.Time   // when a challenge, a token or tooLarge is forgotten; zero for any other answer
	token identity.ID // the key of a token's mark

	tooLarge    bool // there is no copy, and only the times are set
	mayHidePage bool // it may be a full last page, which a 304 cannot vouch for
}

// newAnswer copies all of a response but its body. The copy has nothing that was true only for that one
// request. A refusal keeps its quota, since it is shared at once and never stored.
func newAnswer(resp *http.Response, isRefusal bool) *answer {
	header := resp.Header.Clone()
	for name := range header {
		switch canonical := http.CanonicalHeaderKey(name); {
		case canonical == "Set-Cookie", canonical == "Age":
			delete(header, name)
		case isAboutQuota(canonical) && !isRefusal:
			delete(header, name)
		}
	}
	return &answer{
		status: resp.Status, code: resp.StatusCode,
		proto: resp.Proto, protoMajor: resp.ProtoMajor, protoMinor: resp.ProtoMinor,
		contentLength: resp.ContentLength, uncompressed: resp.Uncompressed, header: header,
	}
}

func isAboutQuota(name string) bool {
	return name == "Retry-After" || strings.Contains(name, "Ratelimit") || strings.Contains(name, "Rate-Limit")
}

// response returns the answer as one that the caller may change.
func (a *answer) response(req *http.Request) *http.Response {
	resp := &http.Response{
		Status: a.status, StatusCode: a.code,
		Proto: a.proto, ProtoMajor: a.protoMajor, ProtoMinor: a.protoMinor,
		ContentLength: a.contentLength, Uncompressed: a.uncompressed,
		Header: a.header.Clone(), Body: http.NoBody, Request: req,
	}
	if resp.Header == nil {
		resp.Header = http.Header{}
	}
	if len(a.body) > 0 {
		resp.Body = io.NopCloser(bytes.NewReader(a.body))
	}
	return resp
}

// replay returns the answer to a request that was not sent. go-github knows
// by the header that it says nothing of the quota.
func (a *answer) replay(req *http.Request) *http.Response {
	resp := a.response(req)
	resp.Header["X-From-Cache"] = []string{"1"}
	return resp
}
