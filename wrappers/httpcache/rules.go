package httpcache

import (
	"net/http"
	"slices"
	"strings"
)

func isWrite(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions:
		return false
	}
	return true
}

// isPlainRead reports whether a request asks for a whole answer that ends, and leaves caching to others.
func isPlainRead(req *http.Request) bool {
	hasBody := req.Body != nil && req.Body != http.NoBody
	if hasBody || req.Method == http.MethodOptions {
		return false
	}
	for name, values := range req.Header {
		switch http.CanonicalHeaderKey(name) {
		case "Range", "Upgrade", "Cache-Control", "Pragma",
			"If-Match", "If-None-Match", "If-Modified-Since", "If-Unmodified-Since", "If-Range":
			return false
		case "Date", "X-Amz-Date", "X-Ms-Date":
			// It is signed with the time, so it will not come again. Azure's signature also covers the conditions.
			return false
		case "Accept":
			if slices.ContainsFunc(values, isStreamType) {
				return false
			}
		}
	}
	return !asksForStream(req.URL.RawQuery)
}

// asksForStream knows the watches and the followed logs of Kubernetes and Docker.
func asksForStream(query string) bool {
	for parameter := range strings.SplitSeq(query, "&") {
		switch parameter {
		case "watch=true", "watch=1", "follow=true", "follow=1":
			return true
		}
	}
	return false
}

func isStreamType(mediaType string) bool {
	return strings.Contains(mediaType, "event-stream") || strings.Contains(mediaType, "stream=watch")
}

// isPrivate reports whether a response is for its own request alone.
func isPrivate(header http.Header) bool {
	return mentions(header["Cache-Control"], "no-store") || mentions(header["Vary"], "*")
}

// canBeCopied reports whether a copy of the headers and the body would be all of a response.
func canBeCopied(resp *http.Response) bool {
	if resp.Body == nil || len(resp.Trailer) > 0 || isStreamType(resp.Header.Get("Content-Type")) {
		return false
	}
	// A body that ends with its connection looks whole even if it was cut off.
	knowsItsEnd := resp.ContentLength >= 0 || len(resp.TransferEncoding) > 0 || resp.Uncompressed
	return knowsItsEnd || !resp.Close
}

func mentions(values []string, word string) bool {
	return slices.ContainsFunc(values, func(v string) bool { return strings.Contains(strings.ToLower(v), word) })
}
