package httpcache_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/httpcache"
)

const (
	// who holds the credential, under a name that does not look like one.
	who       = "X-Zq"
	pageSize  = 3
	tokenLife = 10 * time.Second
)

// A world is an API and a registry that remember what each request would have got with no condition.
// Their ETags are the same for every credential, so a cache that mixes credentials up gets a 304 for the
// wrong body. The rig's lock guards it.
type world struct {
	*rig
	random    *rand.Rand
	reuse     time.Duration
	linkIn304 bool

	versions [3]int // of the items
	listed   int    // the length of the list
	rotation [3]int // of each user's credential

	truths    []truth
	ownTruth  map[string]int // by request id
	lastWrite int            // the number of truths when the last write through the cache had ended
	rejected  map[string]bool
	kinds     map[string]int
}

// A truth is the upstream's whole answer to a request.
type truth struct {
	asked   string
	at      time.Time
	status  int
	body    string
	hasNext bool
	cutOff  bool
}

func describe(req *http.Request) string {
	return fmt.Sprint(req.Method, " ", req.URL, " ", req.Header.Get(who))
}

func (w *world) ServeHTTP(out http.ResponseWriter, req *http.Request) {
	t, etag := w.answer(req)
	t.asked, t.at = describe(req), time.Now()
	unchanged := etag != "" && req.Header.Get("If-None-Match") == etag
	t.cutOff = !unchanged && req.Method == http.MethodGet && w.random.IntN(20) == 0
	w.ownTruth[req.Header.Get("X-Request-Id")] = len(w.truths)
	setAll(out.Header(), []string{"X-Truth", strconv.Itoa(len(w.truths)), "ETag", etag, "WWW-Authenticate", challenge})
	if req.Method == http.MethodHead {
		t.body = ""
	}
	w.truths = append(w.truths, t)
	sendsLink := w.linkIn304 || !unchanged
	if t.hasNext && sendsLink {
		out.Header().Set("Link", `<next>; rel="next"`)
	}
	if unchanged {
		w.kinds["304"]++
		out.WriteHeader(http.StatusNotModified)
		return
	}
	out.WriteHeader(t.status)
	_, _ = io.WriteString(out, t.body)
}

func (w *world) answer(req *http.Request) (_ truth, etag string) {
	if w.random.IntN(15) == 0 {
		return truth{status: []int{403, 404, 429, 500}[w.random.IntN(4)], body: "failed"}, ""
	}
	if req.URL.Host == "registry.test" {
		return truth{status: http.StatusUnauthorized, body: "sign in"}, ""
	}
	credential := req.Header.Get(who)
	if user := int(credential[0] - '0'); credential != w.credential(user) {
		return truth{status: http.StatusUnauthorized, body: "expired"}, ""
	}
	n, _ := strconv.Atoi(req.URL.Query().Get("page"))
	switch {
	case req.URL.Host == "auth.test":
		body := fmt.Sprintf(`{"token":"t%d","expires_in":%.0f,"issued_at":%q}`, len(w.truths), tokenLife.Seconds(), time.Now().Format(time.RFC3339Nano))
		return truth{status: http.StatusOK, body: body}, ""
	case req.Method == http.MethodPut:
		w.change()
		return truth{status: http.StatusOK, body: "written"}, ""
	case req.URL.Path == "/list":
		items := min(max(w.listed-n*pageSize, 0), pageSize)
		body, _ := json.Marshal(slices.Repeat([]string{credential}, items))
		return truth{status: http.StatusOK, body: string(body), hasNext: w.listed > (n+1)*pageSize}, fmt.Sprintf(`"%d"`, items)
	}
	return truth{status: http.StatusOK, body: fmt.Sprint("item ", n, " at ", w.versions[n], " for ", credential)}, fmt.Sprintf(`"%d"`, w.versions[n])
}

// cutOff breaks the body of the response that has just been made, if its truth says so.
func (w *world) cutOff(resp *http.Response) {
	if w.truths[len(w.truths)-1].cutOff {
		resp.Body = io.NopCloser(io.MultiReader(io.LimitReader(resp.Body, 1), iotest.ErrReader(io.ErrUnexpectedEOF)))
	}
}

func (w *world) credential(user int) string { return fmt.Sprint(user, "-", w.rotation[user]) }

func (w *world) change() {
	w.versions[w.random.IntN(len(w.versions))]++
	w.listed = max(w.listed+w.random.IntN(3)-1, 0)
}

func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// step is one thing that a caller, or somebody else, does.
func (w *world) step(random *rand.Rand, id string) {
	time.Sleep(time.Duration(random.Int64N(int64(6 * latency))))
	user, page := random.IntN(len(w.rotation)), random.IntN(len(w.versions))
	var credential string
	w.locked(func() { credential = w.credential(user) })
	header := []string{who, credential, "X-Request-Id", id}
	itemURL := fmt.Sprint(item, "?page=", page)
	ctx, cancel := context.WithCancel(w.Context())
	defer cancel()
	switch n := random.IntN(100); {
	case n < 5:
		w.locked(w.change)
	case n < 6:
		w.locked(func() { w.rotation[user]++ })
	case n < 8:
		w.check(request(ctx, http.MethodPut, itemURL, header...), false)
		w.locked(func() { w.lastWrite = len(w.truths) })
	case n < 16:
		defer time.AfterFunc(time.Duration(random.Int64N(int64(latency))), cancel).Stop()
		w.check(request(ctx, http.MethodGet, itemURL, header...), false)
	case n < 20:
		w.check(request(httpcache.Fresh(ctx), http.MethodGet, itemURL, header...), true)
	case n < 25:
		w.check(request(ctx, http.MethodHead, itemURL, header...), false)
	case n < 35:
		w.check(request(ctx, http.MethodGet, ping, "X-Request-Id", id+"-ping"), false)
		var g grant
		_ = json.Unmarshal([]byte(w.check(request(ctx, http.MethodGet, tokenURL, header...), false).body), &g)
		if random.IntN(4) == 0 && w.get(manifest, "Authorization", "Bearer "+g.Token).status == http.StatusUnauthorized {
			w.locked(func() { w.rejected[g.Token] = true })
		}
	case n < 70:
		w.check(request(ctx, http.MethodGet, fmt.Sprint("https://api.test/list?per_page=", pageSize, "&page=", page), header...), false)
	default:
		w.check(request(ctx, http.MethodGet, itemURL, header...), false)
	}
}

// check sends a request, and judges what it gets.
func (w *world) check(req *http.Request, fresh bool) reply {
	var lastWrite int
	var rejected map[string]bool
	w.locked(func() { lastWrite, rejected = w.lastWrite, maps.Clone(w.rejected) })
	got := w.do(req)
	var refused *breaker.RefusedError
	hasLeft := errors.Is(got.err, context.Canceled) && req.Context().Err() != nil
	if hasLeft || errors.As(got.err, &refused) {
		return got
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	fail := func(fault string) { w.Errorf("%s got %+v, which %s", describe(req), got, fault) }
	serial, err := strconv.Atoi(got.header.Get("X-Truth"))
	if err != nil {
		fail("the upstream never gave")
		return got
	}
	t := w.truths[serial]
	own, wasSent := w.ownTruth[req.Header.Get("X-Request-Id")]
	switch {
	case t.asked != describe(req):
		fail("was given to " + t.asked)
	case t.cutOff != (got.err != nil):
		fail("ends otherwise than the upstream's body")
	case t.status != got.status:
		fail(fmt.Sprint("should have the status ", t.status))
	case !t.cutOff && t.body != got.body:
		fail("should have the body " + t.body)
	case t.hasNext && got.header.Get("Link") == "":
		fail("hides the next page")
	case wasSent && own == serial:
	case wasSent || fresh || t.cutOff:
		fail("is not the answer to its own request")
	case req.URL.Host == "auth.test":
		w.kinds["token"]++
		if time.Since(t.at) >= tokenLife/2 || rejected[fmt.Sprint("t", serial)] {
			fail("is too old, or has been rejected")
		}
	case req.URL.String() == ping && t.status == http.StatusUnauthorized:
		w.kinds["challenge"]++
	case time.Since(t.at) >= w.reuse:
		fail("is older than reuse allows")
	case req.URL.Host == "api.test" && serial < lastWrite && w.wasWrittenAfter(serial, lastWrite):
		fail("predates a write")
	default:
		w.kinds["reused"]++
	}
	return got
}

// wasWrittenAfter reports whether a write reached the upstream between two truths.
func (w *world) wasWrittenAfter(from, to int) bool {
	return slices.ContainsFunc(w.truths[from:to], func(t truth) bool { return strings.HasPrefix(t.asked, http.MethodPut) })
}

// With no reuse, an answer that is not the caller's own fails as too old, unless it is a challenge or a token.
func TestNoCallerGetsAWrongOrForeignAnswer(t *testing.T) {
	const seeds, callers, steps = 20, 8, 100
	for _, reuse := range []time.Duration{0, 3 * time.Second} {
		kinds := map[string]int{}
		for seed := range uint64(seeds) {
			o := throttle.Options{
				Upstreams:       map[string]throttle.UpstreamOptions{"*": {Reuse: reuse}},
				HTTPCacheSize:   []int64{0, 64 << 10}[seed/2%2], // the small one evicts
				BreakerDisabled: true, AdaptiveDisabled: true,
			}
			t.Run(fmt.Sprintf("reuse=%v/seed=%d", reuse, seed), func(t *testing.T) {
				run(t, o, func(r *rig) {
					w := &world{
						rig: r, random: rand.New(rand.NewPCG(seed, callers)), reuse: reuse, linkIn304: seed%2 == 0,
						listed: pageSize, ownTruth: map[string]int{}, rejected: map[string]bool{}, kinds: kinds,
					}
					r.serve(w.ServeHTTP)
					r.alterResponses(w.cutOff)
					together(callers, func(caller int) {
						random := rand.New(rand.NewPCG(seed, uint64(caller)))
						for step := range steps {
							w.step(random, fmt.Sprint(caller, "/", step))
						}
					})
				})
			})
		}
		if min(kinds["304"], kinds["token"], kinds["challenge"]) == 0 || (kinds["reused"] > 0) != (reuse > 0) {
			t.Errorf("with reuse=%v the cache saved %v, which leaves a kind of saving untested", reuse, kinds)
		}
	}
}
