// Package expiring has a map that forgets, with no timer and no walk through its entries.
package expiring

import "time"

// A Map keeps each entry for between one and two lifetimes after it was set, unless Most newer ones
// come sooner. It does so by dropping its older half at once. It is not safe for concurrent use.
type Map[K comparable, V any] struct {
	Lifetime time.Duration
	Most     int // entries in each half

	recent, older map[K]V
	began         time.Time // of the recent half
}

// Get returns the value of a key, and whether it has one.
func (m *Map[K, V]) Get(now time.Time, key K) (value V, ok bool) {
	if len(m.recent)+len(m.older) == 0 {
		return value, false
	}
	m.age(now)
	if value, ok = m.recent[key]; !ok {
		value, ok = m.older[key]
	}
	return value, ok
}

// Set gives a key a value, and a new lifetime.
func (m *Map[K, V]) Set(now time.Time, key K, value V) {
	m.age(now)
	if m.recent == nil {
		m.recent = map[K]V{}
	}
	delete(m.older, key)
	m.recent[key] = value
}

// Delete removes a key.
func (m *Map[K, V]) Delete(key K) {
	delete(m.recent, key)
	delete(m.older, key)
}

// Clear removes every key.
func (m *Map[K, V]) Clear() { m.recent, m.older = nil, nil }

func (m *Map[K, V]) age(now time.Time) {
	switch age := now.Sub(m.began); {
	case age > 2*m.Lifetime:
		m.recent, m.older, m.began = nil, nil, now
	case age > m.Lifetime || len(m.recent) >= m.Most:
		m.recent, m.older, m.began = nil, m.recent, now
	}
}
