package expiring_test

import (
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/expiring"
)

type table = expiring.Map[string, int]

func at(minutes int) time.Time { return time.Unix(1_700_000_000+60*int64(minutes), 0) }

func TestWhatAMapKeeps(t *testing.T) {
	for _, c := range []struct {
		reason       string
		then         func(*table)
		minute, want int // want is zero if the entry is gone
	}{
		{"an entry for its lifetime", func(*table) {}, 10, 1},
		{"none for more than two", func(*table) {}, 21, 0},
		{"also if others are set meanwhile", func(m *table) { m.Set(at(11), "b", 2) }, 22, 0},
		{"a new value for a new lifetime", func(m *table) { m.Set(at(15), "a", 2) }, 25, 2},
		{"an entry beside a few newer ones", func(m *table) { setAll(m, "b", "c") }, 0, 1},
		{"none beside too many", func(m *table) { setAll(m, "b", "c", "d", "e", "f", "g") }, 0, 0},
		{"none that was deleted", func(m *table) { m.Delete("a") }, 0, 0},
		{"also from the older half", func(m *table) { m.Set(at(11), "b", 2); m.Delete("a") }, 11, 0},
		{"none after Clear", func(m *table) { m.Clear() }, 0, 0},
	} {
		t.Run(c.reason, func(t *testing.T) {
			m := &table{Lifetime: 10 * time.Minute, Most: 3}
			m.Set(at(0), "a", 1)
			c.then(m)
			if got, ok := m.Get(at(c.minute), "a"); got != c.want || ok != (c.want != 0) {
				t.Errorf("got %d, %t; want %d", got, ok, c.want)
			}
		})
	}
}

func setAll(m *table, keys ...string) {
	for _, key := range keys {
		m.Set(at(0), key, 2)
	}
}
