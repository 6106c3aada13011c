package httpcache

import (
	"maps"
	"net/http"
	"strings"
	"time"
)

// revalidate sends a request, with a condition if its stored answer, which may be nil, allows one.
// If the upstream confirms that answer, the response is the stored one with the new headers.
func (c *Cache) revalidate(req *http.Request, stored *answer) (resp *http.Response, confirmed bool, err error) {
	conditional := withCondition(req, stored)
	resp, err = c.send(conditional)
	if err != nil || resp == nil || conditional == req {
		return resp, false, err
	}
	if resp.StatusCode != http.StatusNotModified {
		return resp, false, nil
	}
	if resp.Body != nil {
		_ = resp.Body.Close() // a 304 has none to lose
	}
	if !confirms(resp.Header, stored.header) {
		resp, err = c.send(req)
		return resp, false, err
	}
	renewed := stored.response(resp.Request)
	renewed.TLS = resp.TLS
	for name, values := range resp.Header {
		switch name {
		case "Content-Length", "Content-Encoding", "Content-Type", "Etag": // these describe the stored body
		default:
			renewed.Header[name] = values
		}
	}
	return renewed, true, nil
}

// withCondition returns req itself if there is nothing to revalidate.
func withCondition(req *http.Request, stored *answer) *http.Request {
	if stored == nil || stored.mayHidePage || !stored.until.IsZero() {
		return req
	}
	name, value := conditionFor(req, stored.header)
	if name == "" {
		return req
	}
	conditional := *req
	conditional.Header = http.Header{name: {value}}
	maps.Copy(conditional.Header, req.Header)
	return &conditional
}

// conditionFor returns the header that asks whether an answer has changed, or "" if none can be trusted to.
func conditionFor(req *http.Request, header http.Header) (name, value string) {
	if req.Method == http.MethodHead { // its headers are all of its answer, and a 304 may leave any of them out
		return "", ""
	}
	if etag := header.Get("Etag"); etag != "" {
		return "If-None-Match", etag
	}
	lastModified := header.Get("Last-Modified")
	if lastModified == "" {
		return "", ""
	}
	modified, err := http.ParseTime(lastModified)
	if err != nil {
		return "", ""
	}
	// It counts whole seconds, so it would miss a second change in the second of the answer.
	if date, err := http.ParseTime(header.Get("Date")); err != nil || date.Sub(modified) <= time.Second {
		return "", ""
	}
	return "If-Modified-Since", lastModified
}

// confirms reports whether a 304 is about the stored answer, and leaves no doubt about what follows it.
func confirms(notModified, stored http.Header) bool {
	if len(notModified["Link"]) > 0 && hasNextPage(stored) && !hasNextPage(notModified) {
		return false
	}
	validator := "Etag"
	if stored.Get(validator) == "" {
		validator = "Last-Modified"
	}
	// A proxy that compresses makes the ETag of a 200 weak, and leaves that of a 304 alone.
	given := strings.TrimPrefix(notModified.Get(validator), "W/")
	return given == "" || given == strings.TrimPrefix(stored.Get(validator), "W/")
}
