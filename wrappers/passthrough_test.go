package wrappers_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"math/rand"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/quick"

	"github.com/go-logr/logr/funcr"
	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// TestTransportChangesNothingUntilARefusal plays each random exchange over a real
// connection, without Transport and with it, and compares what both ends saw.
func TestTransportChangesNothingUntilARefusal(t *testing.T) {
	var current atomic.Pointer[passthroughExchange]
	received := make(chan string, 10)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := passthroughDigest(r.Body)
		received <- fmt.Sprintln(r.Method, r.Host, r.RequestURI, r.ContentLength, r.TransferEncoding, r.Header, body)
		current.Load().answer(w)
	}))
	defer server.Close()
	// A fresh connection each time keeps net/http from resending anything by itself.
	network := passthroughNetwork{&http.Transport{DisableKeepAlives: true}}

	th, err := throttle.New(throttle.Options{
		Registerer: prometheus.NewRegistry(),
		Logger:     funcr.New(func(_, line string) { t.Log(line) }, funcr.Options{}),
	})
	if err != nil {
		t.Fatal(err)
	}
	play := func(ctx context.Context, e *passthroughExchange, transport http.RoundTripper) string {
		seen := e.send(ctx, t, transport, server.URL)
		for len(received) > 0 {
			seen += "server: " + <-received
		}
		return seen
	}

	property := func(seed int64, inReconcile bool) bool {
		e := passthroughDraw(rand.New(rand.NewSource(seed)))
		current.Store(e)
		want := play(t.Context(), e, network)

		var got string
		r := reconcile.Reconciler(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			got = play(ctx, e, wrappers.Transport(th, network))
			return reconcile.Result{}, nil
		}))
		if inReconcile {
			r = wrappers.Reconciler(th, "passthrough", r)
		}
		if result, err := r.Reconcile(t.Context(), reconcile.Request{}); !result.IsZero() || err != nil {
			t.Errorf("after a %d, the reconcile returned %+v and %v", e.status, result, err)
		}
		if got != want {
			t.Errorf("with Transport:\n%swithout:\n%s", got, want)
		}
		return !t.Failed()
	}
	if err := quick.Check(property, &quick.Config{MaxCount: 400, Rand: rand.New(rand.NewSource(1))}); err != nil {
		t.Error(err)
	}
}

// passthroughExchange is a request, and an answer to it that is no refusal.
type passthroughExchange struct {
	method, path, bodyKind string
	header                 http.Header
	body                   []byte

	status       int
	answerKind   string
	answerHeader http.Header
	answerBody   []byte
}

func passthroughDraw(r *rand.Rand) *passthroughExchange {
	// Transport may look at the first 16 KiB of an answer, so some sizes straddle that.
	content := func() []byte {
		data := make([]byte, passthroughPick(r, 0, 1, 25, 25, 4096, 16<<10-1, 16<<10, 16<<10+1, 1<<20))
		r.Read(data)
		copy(data, passthroughPick(r, "", `{"error":{"code":"Denied"}}`, "<Error><Code>AccessDenied</Code></Error>"))
		return data
	}
	someOf := func(pairs ...[2]string) http.Header {
		header := http.Header{}
		for _, pair := range pairs {
			if r.Intn(2) == 0 {
				header.Add(pair[0], pair[1])
			}
		}
		return header
	}
	e := &passthroughExchange{
		method:   passthroughPick(r, "", "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "LIST"),
		path:     passthroughPick(r, "/", "/v2/app/manifests/1.0", "/a%2Fb?page=2&q=%20"),
		bodyKind: passthroughPick(r, "none", "seekable", "one-shot", "chunked"),
		header: someOf([2]string{"Authorization", "Bearer fake"}, [2]string{"Range", "bytes=0-9"},
			[2]string{"If-None-Match", `"v1"`}, [2]string{"Idempotency-Key", "k"},
			[2]string{"Accept", "text/xml"}, [2]string{"Accept", "application/json"}),
		body:       content(),
		status:     passthroughPick(r, 200, 201, 202, 204, 304, 307, 400, 401, 403, 404, 409, 500, 502, 503),
		answerKind: passthroughPick(r, "sized", "chunked", "cut short"),
		answerHeader: someOf([2]string{"Content-Type", passthroughPick(r, "application/json", "text/xml")},
			[2]string{"X-RateLimit-Limit", "5000"}, [2]string{"X-RateLimit-Remaining", "4000"},
			[2]string{"X-RateLimit-Reset", "60"}, [2]string{"Set-Cookie", "a=1"}, [2]string{"Set-Cookie", "b=2"}),
		answerBody: content(),
	}
	if e.status == http.StatusAccepted { // here it says when to poll
		e.answerHeader.Set("Retry-After", "30")
	}
	return e
}

func passthroughPick[T any](r *rand.Rand, choices ...T) T { return choices[r.Intn(len(choices))] }

func (e *passthroughExchange) answer(w http.ResponseWriter) {
	maps.Copy(w.Header(), e.answerHeader)
	w.Header()["Date"] = nil // it would differ between the two plays
	switch e.answerKind {
	case "sized":
		w.Header().Set("Content-Length", strconv.Itoa(len(e.answerBody)))
	case "cut short":
		w.Header().Set("Content-Length", strconv.Itoa(len(e.answerBody)+1))
	case "chunked":
		w.Header().Set("Trailer", "Checksum")
		defer w.Header().Set("Checksum", "1")
	}
	w.WriteHeader(e.status)
	_, _ = w.Write(e.answerBody) // some statuses allow no body
}

// send makes the request, and returns what the client saw.
func (e *passthroughExchange) send(ctx context.Context, t *testing.T, transport http.RoundTripper, url string) string {
	req, err := http.NewRequestWithContext(ctx, e.method, url+e.path, nil)
	if err != nil {
		t.Fatal(err)
	}
	req.Method, req.Header = e.method, e.header.Clone()
	if e.bodyKind != "none" {
		req.Body = &passthroughBody{t, e.body}
	}
	switch e.bodyKind {
	case "seekable":
		req.ContentLength = int64(len(e.body))
		req.GetBody = func() (io.ReadCloser, error) {
			t.Error("Transport called GetBody")
			return req.Body, nil
		}
	case "one-shot":
		req.ContentLength = int64(len(e.body))
	case "chunked":
		req.ContentLength = -1
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		t.Fatalf("%s with a %s body: %v", e.method, e.bodyKind, err)
	}
	body := passthroughDigest(resp.Body)
	return fmt.Sprintln("client:", req.URL, req.Header, resp.Status, resp.ContentLength, resp.TransferEncoding,
		resp.Header, body, resp.Trailer, resp.Body.Close())
}

func passthroughDigest(body io.Reader) string {
	data, err := io.ReadAll(body)
	return fmt.Sprintf("(%d bytes, sum %x, error %v)", len(data), sha256.Sum256(data), err)
}

// passthroughBody fails the test if it is touched. Only passthroughNetwork takes its bytes.
type passthroughBody struct {
	t    *testing.T
	data []byte
}

func (b *passthroughBody) Read([]byte) (int, error) {
	b.t.Error("Transport read the request's body, or replaced it")
	return 0, io.EOF
}

func (b *passthroughBody) Close() error {
	b.t.Error("Transport closed the request's body, or replaced it")
	return nil
}

// passthroughNetwork sends a request, with the bytes of its passthroughBody.
type passthroughNetwork struct{ next http.RoundTripper }

func (n passthroughNetwork) RoundTrip(req *http.Request) (*http.Response, error) {
	if body, ok := req.Body.(*passthroughBody); ok {
		req = req.Clone(req.Context())
		req.Body = io.NopCloser(bytes.NewReader(body.data))
		// The server sees whether the request could still have been sent again.
		req.Header.Set("Has-Get-Body", strconv.FormatBool(req.GetBody != nil))
	}
	return n.next.RoundTrip(req)
}
