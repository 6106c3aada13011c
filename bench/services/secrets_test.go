package services

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/httpcache"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/imagecache"
)

const secretClusters, secretReleases = 375, 5

// A secretsCase is one way to look up the releases of clusters that each have a pull secret, every minute for an hour.
type secretsCase struct {
	name                     string
	stock                    bool // no library, and no cache
	resolver, httpCache      bool
	oneAccount               bool // the secrets differ only in what the registry never sees
	unchecked                bool // any secret gets a cached value
	checkLifetime, httpReuse time.Duration
}

var (
	cheapestCheck = secretsCase{name: "resolver+httpcache", resolver: true, httpCache: true}
	secretsCases  = []secretsCase{
		{name: "stock", stock: true},
		{name: "defaults"},
		{name: "resolver", resolver: true},
		cheapestCheck,
		{name: "resolver+httpcache+1h", resolver: true, httpCache: true, checkLifetime: time.Hour},
		{name: "resolver+httpcache+reuse+one-account", resolver: true, httpCache: true, httpReuse: 30 * time.Second, oneAccount: true},
		{name: "shared-credentials", unchecked: true},
	}
)

// checked is what the registry saw, and when the clusters had their answers.
type checked struct {
	requests, pulls int             // those that it served
	accounts        map[string]bool // whose tokens it accepted
	ready           map[key]time.Duration
}

// service charges for every request, and gives each account tokens that last five minutes.
func (got *checked) service(perSecond float64) model {
	limit, images := bucket(perSecond, 20, 20), withTokens(registry(nil))
	manifests := map[string]string{} // by tag and by digest
	for i := range secretReleases {
		distinct := manifest + strings.Repeat(" ", i)
		manifests[fmt.Sprint("4.", i)], manifests[digest(distinct)] = distinct, distinct
	}
	return func(w http.ResponseWriter, r *http.Request) bool {
		if !limit.Allow() {
			return serveOr429(w, false, pullRefusal)
		}
		got.requests++
		body, isManifest := manifests[strings.TrimPrefix(r.URL.Path, "/v2/release/manifests/")]
		switch {
		case isManifest:
			got.accounts[strings.Split(r.Header.Get("Authorization"), "@")[0]] = true
			if r.Method == http.MethodGet {
				got.pulls++
			}
			set(w, "Docker-Content-Digest", digest(body))
			answer(w, http.StatusOK, manifestType, body)
		case r.URL.Path == "/token":
			account, _, _ := r.BasicAuth()
			answer(w, http.StatusOK, jsonType, fmt.Sprintf(`{"token":"%s@%d","expires_in":300}`, account, got.requests))
		default:
			return images(w, r)
		}
		return false
	}
}

type lookup func(ctx context.Context, image string, pullSecret []byte) (string, error)

// secretClients returns go-containerregistry's fetch and resolver. A pull secret is an account, a space and the rest.
func secretClients(transport http.RoundTripper) (fetch, resolve lookup) {
	options := func(ctx context.Context, secret []byte) []remote.Option {
		account, _, _ := strings.Cut(string(secret), " ")
		return []remote.Option{remote.WithContext(ctx), remote.WithTransport(transport), remote.WithAuth(&authn.Basic{Username: account, Password: "fake"})}
	}
	fetch = func(ctx context.Context, image string, secret []byte) (string, error) {
		img, err := remote.Image(must(name.ParseReference(image)), options(ctx, secret)...)
		if err != nil {
			return "", err
		}
		config, err := img.RawConfigFile()
		return string(config), err
	}
	resolve = func(ctx context.Context, image string, secret []byte) (string, error) {
		descriptor, err := remote.Head(must(name.ParseReference(image)), options(ctx, secret)...)
		if err != nil {
			return "", err
		}
		return descriptor.Digest.String(), nil
	}
	return fetch, resolve
}

func (c secretsCase) wire(next http.RoundTripper) (_ *throttle.Throttle, _ lookup, stop func()) {
	if c.stock {
		fetch, _ := secretClients(next)
		return nil, fetch, func() {}
	}
	t := sim.NewThrottle(logr.Discard(), 0)
	sim.Check(t.Update(throttle.Options{CacheTagTTL: c.checkLifetime, Upstreams: map[string]throttle.UpstreamOptions{"*": {Reuse: c.httpReuse}}}))
	responses, transport := httpcache.New(t, next), wrappers.Transport(t, next)
	if c.httpCache {
		transport = responses
	}
	fetch, resolve := secretClients(transport)
	var options []imagecache.Option
	if c.resolver {
		options = append(options, imagecache.WithResolver(resolve))
	}
	if c.unchecked {
		options = append(options, imagecache.WithSharedCredentials())
	}
	images := imagecache.New(t, "releases", fetch, options...)
	return t, images.Lookup, func() {
		images.Close()
		responses.Close()
	}
}

func (c secretsCase) run(perSecond float64, lasting time.Duration) checked {
	got := checked{accounts: map[string]bool{}, ready: map[key]time.Duration{}}
	sim.Run(func() {
		t, lookUp, closeCaches := c.wire(new(rig).serve(got.service(perSecond)))
		defer time.Sleep(time.Minute) // a client sleeps between its retries, whatever its context says
		defer closeCaches()
		var mu sync.Mutex
		began, all, number := time.Now(), keys("clusters", "cluster", secretClusters), map[key]int{}
		for i, k := range all {
			number[k] = i
		}
		o, r := wrappers.Controller(t, "secrets", controller.Options{MaxConcurrentReconciles: workers, NewQueue: sim.NewQueue},
			reconcile.Func(func(ctx context.Context, k key) (reconcile.Result, error) {
				secret := k.Name
				if c.oneAccount {
					secret = "fleet " + k.Name
				}
				if _, err := lookUp(ctx, fmt.Sprint("registry.test/release:4.", number[k]%secretReleases), []byte(secret)); err != nil {
					return reconcile.Result{}, err
				}
				mu.Lock()
				defer mu.Unlock()
				if _, ok := got.ready[k]; !ok {
					got.ready[k] = time.Since(began)
				}
				return reconcile.Result{RequeueAfter: time.Minute}, nil
			}))
		o.Reconciler = r
		queue, stop := sim.Start(o)
		defer stop()
		for _, k := range all {
			queue.Add(k)
		}
		time.Sleep(lasting)
	})
	return got
}

// BenchmarkPullSecrets gives an hour on a registry that allows 10 requests a second, and ten minutes on one that allows 1.
func BenchmarkPullSecrets(b *testing.B) {
	for _, c := range secretsCases {
		sim.Report(b, c.name, func() sim.Figures {
			hour := c.run(10, time.Hour)
			return sim.Figures{
				"requests": float64(hour.requests), "pulls": float64(hour.pulls), "accounts-checked": float64(len(hour.accounts)),
				"ready": float64(len(hour.ready)), "seconds": slices.Max(slices.Collect(maps.Values(hour.ready))).Seconds(),
				"ready-at-1/s": float64(len(c.run(1, 10*time.Minute).ready)),
			}
		})
	}
}

func TestEveryPullSecretIsCheckedForAboutTwoRequests(t *testing.T) {
	got := cheapestCheck.run(10, 10*time.Minute)
	if len(got.ready) != secretClusters || len(got.accounts) != secretClusters || got.requests > secretClusters*22/10 {
		t.Errorf("%d clusters are ready and %d accounts checked, after %d requests", len(got.ready), len(got.accounts), got.requests)
	}
}
