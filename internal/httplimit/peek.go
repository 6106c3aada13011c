package httplimit

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"time"
)

const (
	// maxBodyBytes holds Google's errors, which are the longest, several times.
	maxBodyBytes = 16 << 10
	// maxBodyWait is how long a slow or streaming body delays its response. An
	// error's body comes with its headers, or one round trip later.
	maxBodyWait = 250 * time.Millisecond
)

// peek returns as much of the start of the body as arrives in time, and leaves it
// to be read again.
func peek(resp *http.Response) []byte {
	if resp.Body == nil || resp.Body == http.NoBody {
		return nil
	}
	body := &peekedBody{ReadCloser: resp.Body}
	resp.Body = body
	body.readAhead()
	start := body.start.Bytes()
	// net/http leaves a body compressed if the client itself asked for gzip.
	if unzipped, err := gzip.NewReader(bytes.NewReader(start)); err == nil {
		start, _ = io.ReadAll(io.LimitReader(unzipped, maxBodyBytes)) // it may well be cut short
	}
	return start
}

// peekedBody is a body whose start has been read once already.
type peekedBody struct {
	io.ReadCloser
	start   bytes.Buffer
	err     error      // what came after start, if the body has ended
	pending chan chunk // gets the result of the read that is under way, or is nil
}

type chunk struct {
	data []byte
	err  error
}

// readAhead fills start. A read cannot be interrupted, so each has a goroutine.
// One that takes too long ends when more arrives, or when the body is closed.
func (b *peekedBody) readAhead() {
	timeout := time.After(maxBodyWait)
	buffer := make([]byte, maxBodyBytes)
	for b.err == nil && b.start.Len() < maxBodyBytes {
		result, room := make(chan chunk, 1), buffer[b.start.Len():]
		go func() {
			n, err := b.ReadCloser.Read(room)
			result <- chunk{room[:n], err}
		}()
		select {
		case c := <-result:
			b.keep(c)
		case <-timeout:
			b.pending = result
			return
		}
	}
}

func (b *peekedBody) keep(c chunk) {
	b.start.Write(c.data)
	b.err, b.pending = c.err, nil
}

func (b *peekedBody) Read(p []byte) (int, error) {
	if b.start.Len() == 0 && b.pending != nil {
		b.keep(<-b.pending)
	}
	if b.start.Len() > 0 {
		return b.start.Read(p)
	}
	if b.err != nil {
		return 0, b.err
	}
	return b.ReadCloser.Read(p)
}
