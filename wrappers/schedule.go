package wrappers

import (
	"sync"
	"time"
)

// schedule keeps the delayed adds of keys that are on hold. A priority queue drops a key's delay
// when the key runs sooner, but it never hears that a held key has run. The add would then cause
// a second reconcile, and spend the very limit that the key waited for.
type schedule[T comparable] struct {
	mu     sync.Mutex
	timers map[T]*time.Timer
}

// set calls add after the delay, unless the item is cancelled first. It reports false, and does
// nothing, if the item has a delay already.
func (s *schedule[T]) set(item T, delay time.Duration, add func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timers[item] != nil {
		return false
	}
	if s.timers == nil {
		s.timers = map[T]*time.Timer{}
	}
	s.timers[item] = time.AfterFunc(delay, add)
	return true
}

func (s *schedule[T]) cancel(item T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if timer := s.timers[item]; timer != nil {
		timer.Stop()
		delete(s.timers, item)
	}
}

func (s *schedule[T]) cancelAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, timer := range s.timers {
		timer.Stop()
	}
	s.timers = nil
}
