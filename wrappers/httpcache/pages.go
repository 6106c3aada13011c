package httpcache

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
)

// defaultPageSizes are the usual ones under 50. Larger ones are multiples of 50.
var defaultPageSizes = []int{10, 20, 25, 30}

var nextLink = regexp.MustCompile(`(?i)\brel\s*=\s*("[^"]*)?\bnext\b`)

func hasNextPage(header http.Header) bool {
	return slices.ContainsFunc(header["Link"], nextLink.MatchString)
}

// mayBeFullLastPage reports whether an answer may get a next page while its body stays the same. Its ETag
// would not change then, and a 304 need not carry the new Link. A wrong yes only costs a whole request.
func mayBeFullLastPage(u *url.URL, a *answer) bool {
	if hasNextPage(a.header) {
		return false
	}
	if a.header.Get("Content-Encoding") != "" { // the caller decompresses it, so its items cannot be counted
		return mentions(a.header["Content-Type"], "json")
	}
	query := u.Query()
	return slices.ContainsFunc(listLengths(a.body), func(items int) bool { return mayBePageSize(items, query) })
}

func mayBePageSize(items int, query url.Values) bool {
	if items == 0 {
		return false
	}
	// Services call the size per_page, page_size, limit, n and more, so any parameter may be it.
	for name, values := range query {
		if name != "page" && slices.Contains(values, strconv.Itoa(items)) {
			return true
		}
	}
	if size, _ := strconv.Atoi(query.Get("per_page")); size > 0 {
		return items%100 == 0 // GitHub and GitLab give a larger request 100
	}
	return items%50 == 0 || slices.Contains(defaultPageSizes, items)
}

// listLengths returns the length of a JSON array, or those of the arrays in the fields of a JSON object.
func listLengths(body []byte) (lengths []int) {
	var list []skipped
	if bytes.HasPrefix(bytes.TrimSpace(body), []byte("[")) && json.Unmarshal(body, &list) == nil {
		return []int{len(list)}
	}
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(body, &fields) // what is not an object has no fields
	for _, field := range fields {
		if field[0] == '[' {
			lengths = append(lengths, listLengths(field)...)
		}
	}
	return lengths
}

// skipped is any JSON value, and takes no memory.
type skipped struct{}

func (*skipped) UnmarshalJSON([]byte) error { return nil }
