//go:build e2e

package e2e

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/reconcilethrottle/reconcile-throttle/examples/clients"
	"github.com/reconcilethrottle/reconcile-throttle/examples/operator/api/v1alpha1"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/httpcache"
)

const watchers, watchedImages = 96, 12

// watch is one operator's scan of a namespace of its own, against a registry of its own.
type watch struct {
	namespace string
	flags     []string
	registry  *tokenRegistry
	operator  *operator
	took      time.Duration // from the first request; zero until every Cluster is Ready
}

// TestFewerCalls has 96 Clusters watch 12 images, where a ping, a token and a list of tags each
// count against the limit. The four operators run at the same time, so that other load slows them all.
func TestFewerCalls(t *testing.T) {
	s := startLenientAPIServer(t)
	stock := &watch{namespace: "stock", flags: []string{"--unthrottled"}}
	transport := &watch{namespace: "transport", flags: []string{"--http-cache=false"}}
	cached := &watch{namespace: "cache"}
	reusing := &watch{namespace: "reuse", flags: []string{"--throttle-upstream=*:reuse=30s"}}
	all := []*watch{stock, transport, cached, reusing}
	for _, w := range all {
		w.prepare(s)
	}
	for _, w := range all {
		w.operator = startOperator(s, w.registry.registry, append(w.flags, "--scan", "--shard="+w.namespace, "--throttle-workers=4")...)
	}
	waitFor(t, "every namespace to be scanned", func() bool {
		done := true
		for _, w := range all {
			done = w.done(s) && done
		}
		return done
	})
	for _, w := range all {
		traffic := w.registry.traffic()
		t.Logf("%s: %.1f s, %d requests, %d of them refused.", w.namespace, w.took.Seconds(), len(traffic), traffic.refused())
	}

	if cached.took > stock.took/2 {
		t.Errorf("with no setting it took %v, want at most half of stock's %v", cached.took, stock.took)
	}
	if got, stocks := len(reusing.registry.traffic()), len(stock.registry.traffic()); got > stocks/5 {
		t.Errorf("with reuse it made %d requests, want at most a fifth of stock's %d", got, stocks)
	}
	if n := reusing.operator.metric("reconcile_throttle_http_cache_requests_total"); n < 3*watchers {
		t.Errorf("the metrics count %d requests, want three for each Cluster", n)
	}
	reusing.operator.checkQuiet()
}

func (w *watch) prepare(s *apiServer) {
	w.registry = startTokenRegistry(s.t, scanRate, scanBurst)
	var images []string
	for i := range watchedImages {
		repository := fmt.Sprint("team/app-", i)
		w.registry.publish(repository, channelTag, latestVersion)
		images = append(images, w.registry.imageIn(repository)(channelTag))
	}
	asked := 0 // twice for each Cluster
	s.createClustersFrom(func(string) string {
		asked++
		return images[asked/2%len(images)]
	}, w.namespace, watchers)
}

func (w *watch) done(s *apiServer) bool {
	w.operator.mustBeRunning()
	ready := 0
	for _, c := range s.clusters() {
		if c.Namespace == w.namespace && meta.IsStatusConditionTrue(c.Status.Conditions, v1alpha1.ConditionReady) {
			ready++
		}
	}
	if ready == watchers && w.took == 0 {
		w.took = time.Since(w.registry.traffic()[0].at)
	}
	return w.took > 0
}

// A versionReader signs in afresh as a user, and reads an image's version.
type versionReader func(image, user string) (string, error)

// registryClients each put an HTTP cache in front of next.
var registryClients = map[string]func(t *testing.T, th *throttle.Throttle, next http.RoundTripper) versionReader{
	"go-containerregistry": connectContainerRegistry,
	"distribution":         connectDistribution,
}

func connectContainerRegistry(t *testing.T, th *throttle.Throttle, next http.RoundTripper) versionReader {
	cache := httpcache.New(th, next)
	t.Cleanup(cache.Close)
	return func(image, user string) (string, error) {
		ref, err := name.NewTag(image)
		must(t, err)
		img, err := remote.Image(ref, remote.WithTransport(cache), remote.WithAuth(&authn.Basic{Username: user, Password: "fake"}))
		if err != nil {
			return "", err
		}
		config, err := img.ConfigFile()
		if err != nil {
			return "", err
		}
		return config.Config.Labels[versionLabel], nil
	}
}

func connectDistribution(t *testing.T, th *throttle.Throttle, next http.RoundTripper) versionReader {
	d := clients.NewDistribution(th, next)
	t.Cleanup(d.Close)
	return func(image, user string) (string, error) {
		host, _, _ := strings.Cut(image, "/")
		secret := fmt.Appendf(nil, `{"auths":{%q:{"auth":%q}}}`, host, base64.StdEncoding.EncodeToString([]byte(user+":fake")))
		config, err := d.Fetch(t.Context(), image, secret)
		return config.Config.Labels[versionLabel], err
	}
}

func (r *tokenRegistry) throttleWith(reuse time.Duration) *throttle.Throttle {
	r.t.Helper()
	th, err := throttle.New(throttle.Options{
		Registerer: prometheus.NewRegistry(), Upstreams: map[string]throttle.UpstreamOptions{r.host: {Reuse: reuse}},
	})
	must(r.t, err)
	return th
}

// statusesOf returns the statuses of the requests that f makes.
func (r *tokenRegistry) statusesOf(f func()) string {
	// nginx logs a request after it has answered it, and handles one thing at a time.
	flushed := func() traffic {
		conn, err := tls.Dial("tcp", r.host, r.transport().(*http.Transport).TLSClientConfig)
		must(r.t, err)
		must(r.t, conn.Close())
		return r.traffic()
	}
	before := len(flushed())
	f()
	var statuses []int
	for _, request := range flushed()[before:] {
		statuses = append(statuses, request.status)
	}
	return fmt.Sprint(statuses)
}

func TestRegistryClientsThroughTheHTTPCache(t *testing.T) {
	t.Parallel()
	r := startTokenRegistry(t, 1000, 1000)
	for client, connect := range registryClients {
		check := func(read versionReader, user, version, statuses string) {
			t.Helper()
			sent := r.statusesOf(func() {
				got, err := read(r.imageIn(repository)(channelTag), user)
				if got != version || (err != nil) != (user == outsider) {
					t.Errorf("%s as %s read %q and %v, want %q", client, user, got, err, version)
				}
			})
			if user != outsider && sent != statuses {
				t.Errorf("%s as %s sent requests that got %s, want %s", client, user, sent, statuses)
			}
		}
		r.publish(repository, channelTag, "1")
		read := connect(t, r.throttleWith(0), r.transport())
		check(read, "alice", "1", "[401 200 200 200]") // the ping, a token, the manifest and the config
		check(read, "alice", "1", "[304 304]")
		check(read, "bob", "1", "[200 200 200]")
		check(read, outsider, "", "")
		r.publish(repository, channelTag, "2")
		check(read, "alice", "2", "[200 200]")

		read = connect(t, r.throttleWith(time.Hour), r.transport())
		check(read, "alice", "2", "[401 200 200 200]")
		check(read, outsider, "", "")
		check(read, "alice", "2", "[]")
	}
}

func TestAPushThroughTheHTTPCacheArrivesWholeAndIsReadBack(t *testing.T) {
	t.Parallel()
	r := startTokenRegistry(t, 1000, 1000)
	cache := httpcache.New(r.throttleWith(time.Hour), r.transport())
	defer cache.Close()
	through := remote.WithTransport(cache)
	ref, err := name.NewTag(r.imageIn(repository)(channelTag))
	must(t, err)
	for _, layerBytes := range []int64{1 << 10, 10 << 20} {
		pushed, err := random.Image(layerBytes, 2)
		must(t, err)
		must(t, remote.Write(ref, pushed, through))
		pulled, err := remote.Image(ref, through)
		must(t, err)
		must(t, validate.Image(pulled))
		want, err := pushed.Digest()
		must(t, err)
		if got, err := pulled.Digest(); got != want {
			t.Errorf("pulled %v and %v after pushing %v", got, err, want)
		}
	}
}
