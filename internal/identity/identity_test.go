package identity

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestWhatTellsRequestsApart(t *testing.T) {
	const url = "https://api.test/a?page=1"
	type same struct{ id, target, credential bool }
	for _, c := range []struct {
		method, url, header string
		want                same
	}{
		{http.MethodGet, url, "", same{true, true, true}},
		{http.MethodGet, url, "Traceparent", same{true, true, true}},
		{http.MethodGet, url, "x-amz-date", same{true, true, true}},
		{http.MethodGet, url, "Accept", same{false, true, true}},
		{http.MethodGet, url, "Idempotency-Key", same{false, true, true}},
		{http.MethodGet, url, "X-Unheard-Of", same{false, true, true}},
		{http.MethodGet, url, "Authorization", same{false, true, false}},
		{http.MethodGet, url, "DD-API-KEY", same{false, true, false}},
		{http.MethodGet, url, "Impersonate-User", same{false, true, false}},
		{http.MethodGet, "https://me:pw@api.test/a?page=1", "", same{false, true, false}},
		{http.MethodGet, "https://api.test/a?page=2", "", same{false, false, true}},
		{http.MethodHead, url, "", same{false, false, true}},
	} {
		first, second := httptest.NewRequest(http.MethodGet, url, nil), httptest.NewRequest(c.method, c.url, nil)
		if c.header != "" {
			second.Header[c.header] = []string{"value"}
		}
		a, b := Of(first), Of(second)
		if got := (same{a.ID == b.ID, a.Target == b.Target, a.Credential == b.Credential}); got != c.want {
			t.Errorf("%s %s with %q: the same %+v, want %+v", c.method, c.url, c.header, got, c.want)
		}
	}
}

func TestValuesThatChangePlacesAreAnotherRequest(t *testing.T) {
	seen := map[ID]http.Header{}
	for _, header := range []http.Header{
		{"A": {"1"}, "B": {"2"}}, {"A": {"2"}, "B": {"1"}}, {"A": {"1", "2"}}, {"A": {"2", "1"}}, {"A": {"12"}}, {"A1": {"2"}},
	} {
		req := httptest.NewRequest(http.MethodGet, "https://api.test", nil)
		req.Header = header
		if other, ok := seen[Of(req).ID]; ok {
			t.Errorf("%v and %v have one ID", header, other)
		}
		seen[Of(req).ID] = header
	}
}
