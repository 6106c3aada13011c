package engine

import "time"

// An expiringMap is a map that forgets. It drops its older half when the newer is full or has reached its
// lifetime, so nothing has to walk through it. The zero value of V stands for no entry.
type expiringMap[K, V comparable] struct {
	recent, older map[K]V
	began         time.Time
}

// age drops the entries that are due. It has to be called before each use.
func (m *expiringMap[K, V]) age(now time.Time, lifetime time.Duration, most int) {
	if age := now.Sub(m.began); age > 2*lifetime {
		*m = expiringMap[K, V]{began: now}
	} else if age > lifetime || len(m.recent) >= most {
		*m = expiringMap[K, V]{older: m.recent, began: now}
	}
}

func (m *expiringMap[K, V]) get(key K) V {
	if v, ok := m.recent[key]; ok {
		return v
	}
	return m.older[key]
}

func (m *expiringMap[K, V]) set(key K, v V) {
	delete(m.older, key)
	if v == *new(V) {
		delete(m.recent, key)
		return
	}
	if m.recent == nil {
		m.recent = map[K]V{}
	}
	m.recent[key] = v
}
