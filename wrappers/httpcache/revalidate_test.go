package httpcache_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestA304IsHandedOnAsTheStored200WithTheNewHeaders(t *testing.T) {
	run(t, defaults, func(r *rig) {
		r.serve(tagged("one", "X-RateLimit-Remaining", "9", "Set-Cookie", "a=1", "X-Kept", "yes", "Content-Type", "text/x"))
		r.want(item, "one").header.Set("X-Kept", "changed by the caller")
		r.serve(tagged("one", "X-RateLimit-Remaining", "8", "Content-Length", "0"))
		got := r.want(item, "one")
		for name, want := range map[string]string{
			"X-RateLimit-Remaining": "8", "Set-Cookie": "", "X-Kept": "yes", "Content-Type": "text/x", "Content-Length": "", "X-From-Cache": "",
		} {
			if value := got.header.Get(name); value != want {
				r.Errorf("%s is %q, want %q", name, value, want)
			}
		}
		r.serve(tagged("two"))
		r.want(item, "two")
		r.want(item, "two")
		r.wantSent(1, 3)
	})
}

func TestLastModifiedIsTrustedOnlyOnceItsSecondHasPassed(t *testing.T) {
	run(t, defaults, func(r *rig) {
		publish := func(body string) {
			modified := time.Now()
			r.serve(func(w http.ResponseWriter, req *http.Request) {
				http.ServeContent(w, req, "", modified, strings.NewReader(body))
			})
		}
		publish("one")
		r.want(item, "one")
		publish("two")
		r.want(item, "two")
		time.Sleep(time.Minute)
		r.want(item, "two")
		r.want(item, "two")
		r.wantSent(3, 1)
	})
}

func TestA304AboutAnotherVersionIsNotBelieved(t *testing.T) {
	run(t, defaults, func(r *rig) {
		r.want(item, "one")
		r.serve(func(w http.ResponseWriter, req *http.Request) {
			if req.Header.Get("If-None-Match") != "" {
				fixed(http.StatusNotModified, "", "ETag", `"other"`)(w, req)
				return
			}
			tagged("two")(w, req)
		})
		r.want(item, "two")
		r.wantSent(2, 1)
	})
}

func TestAnETagThatAProxyMadeWeakStillMatches(t *testing.T) {
	run(t, defaults, func(r *rig) {
		r.serve(fixed(http.StatusOK, "one", "ETag", `W/"1"`))
		r.want(item, "one")
		r.serve(fixed(http.StatusNotModified, "", "ETag", `"1"`))
		r.want(item, "one")
		r.wantSent(1, 1)
	})
}

func TestAFailureIsNeverHiddenAndADenialDropsTheAnswer(t *testing.T) {
	for status, kept := range map[int]bool{401: false, 403: false, 404: false, 410: false, 429: true, 500: true} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			run(t, withReuse, func(r *rig) {
				r.want(item, "one")
				time.Sleep(reuse)
				r.serve(fixed(status, "no"))
				if got := r.get(item); got.status != status || got.body != "no" {
					r.Errorf("got %+v", got)
				}
				r.wantSent(1, 1)
				time.Sleep(time.Minute)
				r.serve(tagged("one"))
				r.want(item, "one")
				if kept {
					r.wantSent(0, 1)
				} else {
					r.wantSent(1, 0)
				}
			})
		})
	}
}

func list(items int) string {
	return "[" + strings.TrimSuffix(strings.Repeat(`{"a":[1,"]"]},`, items), ",") + "]"
}

func TestANewPageIsNotHiddenBehindAFullLastOne(t *testing.T) {
	const next = `<https://api.test/item?page=9>; rel="next"`
	for _, c := range []struct {
		query, body, link string
		mayBeFull         bool
	}{
		{"", list(30), "", true},
		{"", list(29), "", false},
		{"", list(0), "", false},
		{"?per_page=7&page=2", list(7), `<https://api.test/item?next=1>; rel="prev"`, true},
		{"?per_page=7&page=2", list(2), "", false},
		{"?per_page=100", list(30), "", false},
		{"?per_page=100&page=3", list(50), "", false},
		{"?limit=100", list(50), "", true},
		{"?per_page=500", list(100), "", true},
		{"?per_page=7", list(7), next, false},
		{"?n=3", `{"name": "app", "tags": ["a", "b", "c"]}`, "", true},
		{"?n=4", `{"name": "app", "tags": ["a", "b", "c"]}`, "", false},
		{"", "[not JSON", "", false},
	} {
		t.Run(fmt.Sprintf("%s %.20s", c.query, c.body), func(t *testing.T) {
			run(t, defaults, func(r *rig) {
				r.serve(tagged(c.body, "Link", c.link))
				r.want(item+c.query, c.body)
				r.serve(tagged(c.body, "Link", next))
				r.alterResponses(func(resp *http.Response) {
					if resp.StatusCode == http.StatusNotModified {
						resp.Header.Del("Link")
					}
				})
				got := r.want(item+c.query, c.body)
				if !c.mayBeFull {
					r.wantSent(1, 1)
				} else if got.header.Get("Link") != next {
					r.Errorf("the Link is %q", got.header.Get("Link"))
				}
			})
		})
	}
}

func TestALinkInA304ReplacesTheStoredOne(t *testing.T) {
	run(t, defaults, func(r *rig) {
		for _, link := range []string{`<2>; rel="next", <2>; rel="last"`, `<2>; rel="next", <3>; rel="last"`, `<0>; rel="prev"`} {
			r.serve(tagged(list(30), "Link", link))
			if got := r.want(item, list(30)).header.Get("Link"); got != link {
				r.Errorf("the Link is %q, want %q", got, link)
			}
		}
		r.wantSent(2, 2) // the page that has become the last is fetched again
	})
}
