package httpcache

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"time"
)

const (
	// maxBodyTime is how long a body may take to be read. A slower one is a stream or has been
	// left open, and must hold neither memory nor the requests that wait for it.
	maxBodyTime = 2 * time.Second
	// maxDrainTime is how long Close waits for the rest of a body. A JSON decoder stops at the end
	// of its value, just before the end of the body.
	maxDrainTime = 50 * time.Millisecond
)

// These say why a body has no copy. No caller sees them.
var (
	errTooLarge = errors.New("the body is too large")
	errGaveUp   = errors.New("the body was cut off, was slow, or found no room")
)

// A recorder is a body that copies what its caller reads.
type recorder struct {
	source io.ReadCloser
	length int64 // -1 if unknown
	store  *store

	reading sync.Mutex // held while source is read
	drained bool       // Close has taken bytes that the caller will never get

	mu    sync.Mutex
	copy  []byte // the store has reserved its capacity
	timer *time.Timer
	done  func(body []byte, err error) // nil once it has been called
}

// record replaces the body of a response, and calls done once: with all of it, or with an error.
func record(resp *http.Response, s *store, done func(body []byte, err error)) {
	r := &recorder{source: resp.Body, length: resp.ContentLength, store: s, done: done}
	resp.Body = r
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timer = time.AfterFunc(maxBodyTime, r.giveUp)
}

func (r *recorder) Read(p []byte) (int, error) {
	r.reading.Lock()
	defer r.reading.Unlock()
	if r.drained {
		return 0, http.ErrBodyReadAfterClose
	}
	return r.readLocked(p)
}

func (r *recorder) readLocked(p []byte) (int, error) {
	n, err := r.source.Read(p)
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.done == nil:
	case int64(len(r.copy)+n) > r.store.maxBody:
		r.endLocked(errTooLarge)
	case !r.appendLocked(p[:n]):
		r.endLocked(errGaveUp)
	case err == io.EOF && r.hasItsLengthLocked():
		r.endLocked(nil)
	case err != nil:
		r.endLocked(errGaveUp)
	}
	return n, err
}

func (r *recorder) hasItsLengthLocked() bool { return r.length < 0 || r.length == int64(len(r.copy)) }

// appendLocked reports false if the store has no room.
func (r *recorder) appendLocked(p []byte) bool {
	needed, capacity := int64(len(r.copy)+len(p)), int64(cap(r.copy))
	if needed > capacity {
		grown := min(max(needed, r.length, 2*capacity), r.store.maxBody)
		if !r.store.reserve(grown - capacity) {
			return false
		}
		r.copy = append(make([]byte, 0, grown), r.copy...)
	}
	r.copy = append(r.copy, p...)
	return true
}

func (r *recorder) endLocked(err error) {
	r.timer.Stop()
	r.done(r.copy, err)
	r.store.release(int64(cap(r.copy)))
	r.done, r.copy = nil, nil
}

func (r *recorder) giveUp() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.done != nil {
		r.endLocked(errGaveUp)
	}
}

func (r *recorder) isRecording() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.done != nil
}

// Close waits for no Read, since it is how a caller ends one.
func (r *recorder) Close() error {
	if r.isRecording() && r.reading.TryLock() {
		r.drained = true
		finished := make(chan struct{})
		go func() {
			defer close(finished)
			defer r.reading.Unlock()
			for buffer := make([]byte, 4<<10); r.isRecording(); {
				_, _ = r.readLocked(buffer) // an error ends the recording
			}
		}()
		select {
		case <-finished:
		case <-time.After(maxDrainTime):
		}
	}
	r.giveUp()
	return r.source.Close()
}
