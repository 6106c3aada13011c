//go:build e2e

package e2e

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"text/template"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"k8s.io/client-go/util/cert"
)

const (
	// The registry's limit, in requests a second.
	registryRate, registryBurst = 50, 25
	// retryAfter is long enough for a killed operator's leader lease to run out.
	retryAfter = 50 * time.Second
	// tenantRetryAfter comes with every answer about refusedRepository.
	tenantRetryAfter  = time.Hour
	refusedRepository = "over-quota/release"
	// requestsPerLookup are go-containerregistry's ping, manifest and config.
	requestsPerLookup = 3
	// allowedSlowdown bounds a troubled run's time over that of an untroubled one.
	allowedSlowdown = 1.5

	repository   = "platform/release"
	versionLabel = "org.opencontainers.image.version"
	releases     = 25
	channelTag   = "stable"

	// go-containerregistry tries both HTTPS and HTTP on 127.0.0.1. Any other
	// loopback address gets the requests that a real registry would.
	registryIP = "127.0.0.2"
)

// version returns the version, and tag, of the release that object i runs.
func version(i int) string { return fmt.Sprintf("1.%d.0", i%releases) }

var latestVersion = version(releases - 1)

// timeAtLimit is the least time in which the registry serves so many requests.
func timeAtLimit(requests int) time.Duration {
	return time.Duration(requests-registryBurst) * time.Second / registryRate
}

// registry is docker-registry, holding the releases, behind nginx.
type registry struct {
	t       *testing.T
	host    string
	mirror  string // another host, which refuses everything
	dir     string
	backend *process
}

func startRegistry(t *testing.T) *registry {
	t.Helper()
	return startRegistryWithLimit(t, registryRate, registryBurst)
}

func startRegistryWithLimit(t *testing.T, perSecond, burst int) *registry {
	t.Helper()
	r := &registry{t: t, host: freeAddr(t, registryIP), mirror: freeAddr(t, registryIP), dir: t.TempDir()}
	backend := freeAddr(t, "127.0.0.1")
	render := func(file string) string {
		var out bytes.Buffer
		must(t, template.Must(template.ParseFiles(filepath.Join("testdata", file))).Execute(&out, map[string]any{
			"Dir": r.dir, "Host": r.host, "Backend": backend, "AccessLog": r.accessLog(r.host),
			"Rate": perSecond, "Burst": burst, "Hint": retryAfter.Seconds(),
			"Mirror": r.mirror, "MirrorLog": r.accessLog(r.mirror),
			"Repository": repository, "RefusedRepository": refusedRepository, "TenantHint": tenantRetryAfter.Seconds(),
		}))
		return r.write(file, out.Bytes())
	}

	r.backend = startProcess(t, nil, "docker-registry", "serve", render("registry.yaml"))
	r.backend.waitForListener(backend)
	for i := range releases {
		push(t, backend, version(i), version(i))
	}
	push(t, backend, channelTag, latestVersion)

	certificate, key, err := cert.GenerateSelfSignedCertKey(registryIP, nil, nil)
	must(t, err)
	r.write("cert.pem", certificate)
	r.write("key.pem", key)
	startProcess(t, nil, "nginx", "-e", "stderr", "-p", r.dir, "-c", render("nginx.conf")).waitForListener(r.host)
	return r
}

func push(t *testing.T, host, tag, version string) {
	t.Helper()
	ref, err := name.NewTag(host + "/" + repository + ":" + tag)
	must(t, err)
	img, err := mutate.Config(empty.Image, v1.Config{Labels: map[string]string{versionLabel: version}})
	must(t, err)
	must(t, remote.Write(ref, img, remote.WithContext(t.Context())))
}

func (r *registry) write(file string, data []byte) (path string) {
	r.t.Helper()
	path = filepath.Join(r.dir, file)
	must(r.t, os.WriteFile(path, data, 0o600))
	return path
}

// imageIn returns a function that names the images of a repository by their tags.
func (r *registry) imageIn(repository string) func(tag string) string {
	return func(tag string) string { return r.host + "/" + repository + ":" + tag }
}

func (r *registry) certFile() string { return filepath.Join(r.dir, "cert.pem") }

// accessLog is named after the host, since a test can have several.
func (r *registry) accessLog(host string) string {
	return filepath.Join(r.t.ArtifactDir(), "access-"+strings.ReplaceAll(host, ":", "-")+".log")
}

// transport returns one that trusts the registry.
func (r *registry) transport() http.RoundTripper {
	r.t.Helper()
	roots, err := cert.NewPool(r.certFile())
	must(r.t, err)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, MaxIdleConnsPerHost: 10}
	r.t.Cleanup(transport.CloseIdleConnections)
	return transport
}

// outage is the name of a file that makes nginx refuse every request.
type outage string

const (
	withoutHint outage = "outage"
	withHint    outage = "outage-with-hint" // sends retryAfter
)

func (r *registry) refuseAll(o outage) (end func()) {
	path := r.write(string(o), nil)
	return func() { must(r.t, os.Remove(path)) }
}

// raiseQuota has refusedRepository served, with the same releases as repository.
func (r *registry) raiseQuota() { r.write("quota-raised", nil) }

// freeze leaves requests hanging, so that running work piles up.
func (r *registry) freeze() (thaw func()) {
	must(r.t, r.backend.cmd.Process.Signal(syscall.SIGSTOP))
	return func() { must(r.t, r.backend.cmd.Process.Signal(syscall.SIGCONT)) }
}

// request is a line of nginx's log.
type request struct {
	at     time.Time
	status int
}

type traffic []request

func (r *registry) traffic() traffic { return r.trafficTo(r.host) }

func (r *registry) trafficTo(host string) traffic {
	r.t.Helper()
	log, err := os.ReadFile(r.accessLog(host))
	must(r.t, err)
	var all traffic
	for line := range strings.Lines(string(log)) {
		if !strings.HasSuffix(line, "\n") {
			break // still being written
		}
		var seconds float64
		var status int
		_, err := fmt.Sscan(line, &seconds, &status)
		must(r.t, err)
		all = append(all, request{time.UnixMilli(int64(seconds * 1000)), status})
	}
	return all
}

func (all traffic) between(from, to time.Time) (some traffic) {
	for _, r := range all {
		if r.at.After(from) && r.at.Before(to) {
			some = append(some, r)
		}
	}
	return some
}

func (all traffic) refused() (n int) {
	for _, r := range all {
		if r.status == http.StatusTooManyRequests {
			n++
		}
	}
	return n
}

// checkFewRefusals wants the limit to have been met, or the test proves nothing.
func checkFewRefusals(t *testing.T, all traffic) {
	t.Helper()
	if n := all.refused(); n == 0 || n*10 >= len(all) {
		t.Errorf("%d of %d requests got 429, want some but under a tenth", n, len(all))
	}
}
