package httpcache

import (
	"hash/maphash"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
)

// writeCounts count the starts and the ends of writes, by host. An answer is reused only while its
// host's count is what it was before the request. Hosts that share a count only end each other's reuse early.
type writeCounts [1024]atomic.Uint64

var hostSeed = maphash.MakeSeed()

func (w *writeCounts) of(req *http.Request) *atomic.Uint64 {
	return &w[maphash.String(hostSeed, names.Host(req.URL.Host))%uint64(len(w))]
}

// write sends a request that may change any answer of its host.
func (c *Cache) write(req *http.Request, settings *engine.Settings) (*http.Response, error) {
	count := c.writes.of(req)
	count.Add(1)
	defer count.Add(1)
	resp, err := c.send(req)
	if err != nil || resp == nil {
		return resp, err
	}
	// Some services send the headers first and then do the work. The body of an upgrade has to stay writable.
	mayGoOn := resp.Body != nil && resp.Body != http.NoBody && resp.StatusCode != http.StatusSwitchingProtocols
	if mayGoOn && slices.ContainsFunc(settings.Upstreams, func(e engine.UpstreamEntry) bool { return e.Reuse > 0 }) {
		resp.Body = &writeBody{ReadCloser: resp.Body, count: count}
	}
	return resp, nil
}

// A writeBody counts the end of the answer to a write.
type writeBody struct {
	io.ReadCloser
	count *atomic.Uint64
	ended sync.Once
}

func (b *writeBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.end()
	}
	return n, err
}

func (b *writeBody) Close() error {
	b.end()
	return b.ReadCloser.Close()
}

func (b *writeBody) end() { b.ended.Do(func() { b.count.Add(1) }) }
