//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// operator is a running copy of the example operator.
type operator struct {
	*process
	addr     string // of its metrics server
	upstream string
}

// startOperator runs it as its Deployment would, but on loopback.
func startOperator(s *apiServer, r *registry, flags ...string) *operator {
	s.t.Helper()
	o := &operator{addr: freeAddr(s.t, "127.0.0.1"), upstream: r.host}
	container := s.pod.Containers[0]
	env := []string{"KUBECONFIG=" + s.kubeconfig, "SSL_CERT_FILE=" + r.certFile()}
	for _, v := range container.Env {
		env = append(env, v.Name+"="+v.Value)
	}
	listeners := []string{"--metrics-bind-address=" + o.addr, "--health-probe-bind-address=127.0.0.1:0"}
	o.process = startProcess(s.t, env, operatorBinary, slices.Concat(container.Args, listeners, flags)...)
	o.waitForListener(o.addr)
	return o
}

func (o *operator) get(path string) []byte {
	o.t.Helper()
	o.mustBeRunning()
	resp, err := (&http.Client{Timeout: patience}).Get("http://" + o.addr + path)
	must(o.t, err)
	body, err := io.ReadAll(resp.Body)
	must(o.t, errors.Join(err, resp.Body.Close()))
	if resp.StatusCode != http.StatusOK {
		o.t.Fatalf("GET %s: %s", path, resp.Status)
	}
	return body
}

func (o *operator) status() (status throttle.Status) {
	o.t.Helper()
	must(o.t, json.Unmarshal(o.get("/debug/throttle"), &status))
	return status
}

// registryStatus is zero until the operator has heard of the registry.
func (o *operator) registryStatus() throttle.UpstreamStatus {
	o.t.Helper()
	for _, u := range o.status().Upstreams {
		if u.Name == o.upstream {
			return u
		}
	}
	return throttle.UpstreamStatus{}
}

// metric adds up the series of a metric, which must exist.
func (o *operator) metric(name string) (sum int) {
	o.t.Helper()
	found := false
	for line := range strings.Lines(string(o.get("/metrics"))) {
		if strings.HasPrefix(line, name+"{") {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			must(o.t, err)
			sum, found = sum+int(value), true
		}
	}
	if !found {
		o.t.Fatalf("there is no metric %s", name)
	}
	return sum
}

// checkQuiet fails on any error in the log: a 429 must not be one, and a verb
// that is missing from the RBAC would be.
func (o *operator) checkQuiet() {
	o.t.Helper()
	for line := range strings.Lines(o.log()) {
		if strings.Contains(line, `"level":"error"`) || strings.Contains(line, "forbidden") {
			o.t.Errorf("the operator logged an error: %s", line)
		}
	}
}
