package clients

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-github/v93/github"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/httpcache"
)

// gitHubTags lists a repository's tags in compressed pages of three. A 304 is free, and has no Link.
type gitHubTags struct{ tags, spent atomic.Int64 }

func (g *gitHubTags) serve(w http.ResponseWriter, r *http.Request) {
	const pageSize, quota = 3, 100
	page, _ := strconv.ParseInt(r.URL.Query().Get("page"), 10, 64)
	var list []github.RepositoryTag
	for i := (page - 1) * pageSize; i < min(page*pageSize, g.tags.Load()); i++ {
		list = append(list, github.RepositoryTag{Name: new(r.Header.Get("Authorization"))})
	}
	etag := fmt.Sprintf(`W/"%d"`, len(list))
	unchanged := r.Header.Get("If-None-Match") == etag
	if !unchanged {
		g.spent.Add(1)
	}
	w.Header().Set("ETag", etag)
	w.Header().Set("X-RateLimit-Limit", fmt.Sprint(quota))
	w.Header().Set("X-RateLimit-Remaining", fmt.Sprint(quota-g.spent.Load()))
	w.Header().Set("X-RateLimit-Reset", fmt.Sprint(time.Now().Add(time.Hour).Unix()))
	if unchanged {
		w.WriteHeader(http.StatusNotModified)
		return
	}
	if page*pageSize < g.tags.Load() {
		w.Header().Set("Link", fmt.Sprintf(`<http://%s%s?page=%d>; rel="next"`, r.Host, r.URL.Path, page+1))
	}
	w.Header().Set("Content-Encoding", "gzip")
	compressed := gzip.NewWriter(w)
	_ = errors.Join(json.NewEncoder(compressed).Encode(list), compressed.Close()) // a client that has gone fails its own test
}

func TestGoGitHubSpendsItsQuotaOnlyOnWhatMayHaveChanged(t *testing.T) {
	t.Parallel()
	var service gitHubTags
	url := serve(t, service.serve) + "/"
	cache := httpcache.New(newThrottle(t, throttle.Options{}), http.DefaultTransport)
	defer cache.Close()

	for _, step := range []struct {
		why, token  string
		tags, spent int64
	}{
		{"both pages are new", "alice", 5, 2},
		{"nothing has changed", "alice", 5, 2},
		{"another token shares nothing", "bob", 5, 4},
		{"the last page has changed, and is full", "alice", 6, 5},
		{"a page has come behind the full one", "alice", 7, 7},
		{"nothing has changed", "alice", 7, 7},
	} {
		service.tags.Store(step.tags)
		client, err := github.NewClient(github.WithTransport(cache), github.WithURLs(&url, &url), github.WithAuthToken(step.token))
		must(t, err)
		var listed int64
		var rate github.Rate
		for page := 1; page != 0; {
			tags, resp, err := client.Repositories.ListTags(t.Context(), "owner", "name", &github.ListOptions{Page: page, PerPage: 3})
			must(t, err)
			for _, tag := range tags {
				if tag.GetName() == "Bearer "+step.token {
					listed++
				}
			}
			page, rate = resp.NextPage, resp.Rate
		}
		if spent := int64(rate.Limit - rate.Remaining); listed != step.tags || spent != step.spent {
			t.Errorf("%s: listed %d tags with %d spent, want %d and %d", step.why, listed, spent, step.tags, step.spent)
		}
	}
}
