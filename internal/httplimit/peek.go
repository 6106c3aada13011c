package httplimit

import (
	"bytes"
	"cmp"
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
// to be read again. A read cannot be interrupted, so each has a goroutine. One that
// takes too long ends when more arrives, or when the body is closed.
func peek(resp *http.Response) []byte {
	body, timeout := resp.Body, time.After(maxBodyWait)
	start := make([]byte, 0, maxBodyBytes)
	for {
		next, room := &pendingRead{done: make(chan struct{})}, start[len(start):maxBodyBytes]
		go func() {
			defer close(next.done)
			n, err := body.Read(room)
			next.data, next.err = room[:n], err
		}()
		resp.Body = peekedBody{io.MultiReader(bytes.NewReader(start), next, body), body}
		select {
		case <-next.done:
			if start = start[:len(start)+len(next.data)]; next.err != nil || len(start) == maxBodyBytes {
				return start
			}
		case <-timeout:
			return start
		}
	}
}

type peekedBody struct {
	io.Reader
	io.Closer
}

// A pendingRead hands on the result of one read, once that is done.
type pendingRead struct {
	done chan struct{}
	data []byte
	err  error
}

func (r *pendingRead) Read(p []byte) (int, error) {
	<-r.done
	if len(r.data) == 0 {
		return 0, cmp.Or(r.err, io.EOF)
	}
	n := copy(p, r.data)
	r.data = r.data[n:]
	return n, nil
}
