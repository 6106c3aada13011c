package main

import (
	"bytes"
	"context"
	"runtime"
	"sync"
	"time"
)

// metadataSize is what a cluster's reconcile keeps of its release, in bytes.
const metadataSize = 200_000

// scratchCache is the mistake that made a real operator run out of memory. Each reconcile builds
// one, and its goroutine waits for a context that controller-runtime cancels only at shutdown.
type scratchCache struct {
	mu       sync.Mutex
	metadata []byte
}

func (c *scratchCache) fill() { c.set(bytes.Repeat([]byte("x"), metadataSize)) }

func (c *scratchCache) set(metadata []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.metadata = metadata
}

func (c *scratchCache) expire(ctx context.Context) {
	for tick := time.Tick(30 * time.Minute); ; {
		select {
		case <-tick:
			c.set(nil)
		case <-ctx.Done():
			return
		}
	}
}

// memoryInUse returns the bytes of live heap and stacks.
func memoryInUse() int {
	runtime.GC()
	runtime.GC() // the first only moves what is pooled to a second list
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc + m.StackInuse)
}
