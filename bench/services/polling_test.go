package services

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/google/go-github/v93/github"
	gregjones "github.com/gregjones/httpcache"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/httpcache"
)

const (
	pollInterval = time.Minute
	pageSize     = 100
	hourlyQuota  = 5000
)

// A polling is objects that each list a repository's tags at GitHub every minute, for an hour.
type polling struct {
	name                  string
	objects, repositories int
	tags                  int           // in each repository at the start
	newTagEvery           time.Duration // or zero for never
}

var (
	unchangedPages = polling{name: "unchanged", objects: 20, repositories: 20, tags: 250}
	oneCollection  = polling{name: "one-collection", objects: 120, repositories: 1, tags: 295, newTagEvery: 5 * time.Minute}
	fullLastPages  = polling{name: "unchanged-full-last-page", objects: 20, repositories: 20, tags: 300}
)

const (
	peerCache setUp = "gregjones-httpcache"
	withCache setUp = "httpcache"
	withReuse setUp = "httpcache+reuse"
)

// polled is what an hour of polling cost, and how well it kept up.
type polled struct {
	spent, requests, refusals int
	// stalest is the longest that any object went without a whole list, or lacked a tag.
	stalest time.Duration
}

func (p polling) tagsAfter(elapsed time.Duration) int {
	if p.newTagEvery == 0 {
		return p.tags
	}
	return p.tags + int(elapsed/p.newTagEvery)
}

// service lists the oldest tag first, so a new page leaves the others as they were. Its 304 is free
// and has no Link, which GitHub's documentation does not promise.
func (p polling) service(got *polled) model {
	began, quota := time.Now(), fullWindow(hourlyQuota, time.Hour)
	return func(w http.ResponseWriter, r *http.Request) bool {
		page, tags := must(strconv.Atoi(r.URL.Query().Get("page"))), p.tagsAfter(time.Since(began))
		var list []github.RepositoryTag
		for i := (page - 1) * pageSize; i < min(page*pageSize, tags); i++ {
			list = append(list, github.RepositoryTag{Name: new(fmt.Sprint("v", i))})
		}
		body := must(json.Marshal(list))
		etag := fmt.Sprintf(`"%x"`, crc32.ChecksumIEEE(body))
		allowed, unchanged := quota.take(), r.Header.Get("If-None-Match") == etag
		if allowed && unchanged {
			quota.left++
		}
		got.requests++
		set(w, "X-RateLimit-Limit", quota.limit)
		set(w, "X-RateLimit-Remaining", quota.left)
		set(w, "X-RateLimit-Reset", quota.end.Unix())
		if !allowed {
			got.refusals++
			answer(w, http.StatusForbidden, jsonType, `{"message":"API rate limit exceeded for user ID 1."}`)
			return true
		}
		set(w, "ETag", etag)
		set(w, "Cache-Control", "private, max-age=60, s-maxage=60")
		set(w, "Vary", "Accept, Authorization")
		if unchanged {
			w.WriteHeader(http.StatusNotModified)
			return false
		}
		got.spent++
		if page*pageSize < tags {
			set(w, "Link", fmt.Sprintf(`<https://github.test%s?page=%d&per_page=%d>; rel="next"`, r.URL.Path, page+1, pageSize))
		}
		answer(w, http.StatusOK, jsonType, string(body))
		return false
	}
}

func countTags(ctx context.Context, c *github.Client, repository string) (tags int, _ error) {
	for page := 1; page != 0; {
		list, resp, err := c.Repositories.ListTags(ctx, "a", repository, &github.ListOptions{Page: page, PerPage: pageSize})
		if err != nil {
			return 0, err
		}
		tags += len(list)
		page = resp.NextPage
	}
	return tags, nil
}

func pollingTransport(how setUp, next http.RoundTripper) (_ *throttle.Throttle, _ http.RoundTripper, stop func()) {
	t := sim.NewThrottle(logr.Discard(), 0)
	switch how {
	case stock:
		return nil, next, func() {}
	case peerCache:
		return nil, &gregjones.Transport{Transport: next, Cache: gregjones.NewMemoryCache(), MarkCachedResponses: true}, func() {}
	case withTransport:
		return t, wrappers.Transport(t, next), func() {}
	case withReuse:
		sim.Check(t.Update(throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{"github.test": {Reuse: 30 * time.Second}}}))
	}
	cache := httpcache.New(t, next)
	return t, cache, cache.Close
}

func (p polling) run(how setUp) (got polled) {
	sim.Run(func() {
		t, transport, closeCache := pollingTransport(how, new(rig).serve(p.service(&got)))
		defer closeCache()
		endpoint := "https://github.test/"
		client := must(github.NewClient(github.WithTransport(transport), github.WithURLs(&endpoint, &endpoint), github.WithAuthToken(tokenPrefix)))

		var mu sync.Mutex
		began, all := time.Now(), keys("a", "object", p.objects)
		repositories, upToDate := map[key]string{}, map[key]time.Time{}
		for i, k := range all {
			repositories[k], upToDate[k] = fmt.Sprint("repository-", i%p.repositories), began
		}
		o, r := wrappers.Controller(t, "polling", controller.Options{MaxConcurrentReconciles: workers, NewQueue: sim.NewQueue},
			reconcile.Func(func(ctx context.Context, k key) (reconcile.Result, error) {
				wanted := p.tagsAfter(time.Since(began))
				tags, err := countTags(ctx, client, repositories[k])
				if err != nil {
					return reconcile.Result{}, err
				}
				mu.Lock()
				defer mu.Unlock()
				got.stalest = max(got.stalest, time.Since(upToDate[k]))
				if tags >= wanted {
					upToDate[k] = time.Now()
				}
				return reconcile.Result{RequeueAfter: pollInterval}, nil
			}))
		o.Reconciler = r
		queue, stop := sim.Start(o)
		for _, k := range all {
			queue.Add(k)
		}
		time.Sleep(time.Hour - time.Second) // the quota does not come back
		stop()
		for _, at := range upToDate {
			got.stalest = max(got.stalest, time.Since(at))
		}
	})
	return got
}

// BenchmarkPolling gives the quota that an hour of polling spends, and how stale the stalest object got.
func BenchmarkPolling(b *testing.B) {
	for _, p := range []polling{unchangedPages, fullLastPages, oneCollection} {
		for _, how := range []setUp{stock, withTransport, peerCache, withCache, withReuse} {
			sim.Report(b, p.name+"/"+string(how), func() sim.Figures {
				got := p.run(how)
				return sim.Figures{
					"quota": float64(got.spent), "requests": float64(got.requests),
					"refusals": float64(got.refusals), "seconds-stale": got.stalest.Seconds(),
				}
			})
		}
	}
}

func TestPollingUnchangedPagesSpendsATenthOfTheQuota(t *testing.T) {
	without, with := unchangedPages.run(stock), unchangedPages.run(withCache)
	if 10*with.spent > without.spent || with.stalest > 2*pollInterval {
		t.Errorf("with the cache %+v, and stock %+v", with, without)
	}
}

func TestObjectsThatListOneCollectionStayFreshOnAQuotaThatStockExhausts(t *testing.T) {
	without, with := oneCollection.run(stock), oneCollection.run(withCache)
	if without.spent < hourlyQuota || with.refusals > 0 || with.stalest > 2*pollInterval {
		t.Errorf("with the cache %+v, and stock %+v", with, without)
	}
}
