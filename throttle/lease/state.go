package lease

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// The stored format. docs/replicas.md describes it.
const (
	annotation = "reconcile-throttle/state"
	version    = 1

	maxBytes   = 128 << 10
	maxRecords = 64

	// A record expires this long after its cooldown ends, or after twice its Climb if that is longer.
	lifetime = 10 * time.Minute
	// maxSkew is how far off another replica's clock can be, and still be believed.
	maxSkew = time.Hour
	// longest bounds a stored duration before it is converted, so it cannot overflow.
	longest = 365 * 24 * time.Hour
)

type state struct {
	Version   int               `json:"version"`
	Upstreams map[string]record `json:"upstreams"`
}

// record is the stored form of [upstream.News]. Hold is the cooldown in seconds from At, so that
// replicas need not agree on the time. Climb is the seconds in which the rate doubles.
type record struct {
	At    time.Time `json:"at"`
	By    string    `json:"by"`
	Open  bool      `json:"open"`
	Hold  float64   `json:"holdSeconds"`
	QPS   float64   `json:"qps"`
	Climb float64   `json:"climbSeconds"`

	Controllers string `json:"controllers,omitempty"`
}

// recordOf returns the record to write at a time, with the part of the cooldown that is left then.
func recordOf(n upstream.News, by string, at time.Time) record {
	hold := max(n.Until.Sub(at), 0)
	return record{
		At: at.UTC(), By: by, Open: n.Open && hold > 0,
		Hold: hold.Seconds(), QPS: n.QPS, Climb: n.Horizon.Seconds(), Controllers: n.Controllers,
	}
}

func (r record) news(now time.Time) upstream.News {
	// Through now, so that the result is on this process's monotonic clock.
	at := now.Add(min(r.At.Sub(now), 0))
	return upstream.News{At: at, Open: r.Open, Until: at.Add(seconds(r.Hold)), QPS: r.QPS, Horizon: seconds(r.Climb), Controllers: r.Controllers}
}

func (r record) expired(now time.Time) bool {
	age := now.Sub(r.At)
	return age < -maxSkew || age > seconds(r.Hold)+max(lifetime, 2*seconds(r.Climb))
}

func seconds(s float64) time.Duration {
	return time.Duration(min(s, longest.Seconds()) * float64(time.Second))
}

var errNewer = errors.New("it was written by a newer release")

func decode(text string) (map[string]record, error) {
	if text == "" {
		return nil, nil
	}
	if len(text) > maxBytes {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d", len(text), maxBytes)
	}
	// The version first, since a newer format may not fit today's types.
	var header struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal([]byte(text), &header); err != nil {
		return nil, fmt.Errorf("it is corrupt: %w", err)
	}
	if header.Version > version {
		return nil, fmt.Errorf("%w: version %d, and this one reads %d", errNewer, header.Version, version)
	}
	var s state
	switch err := json.Unmarshal([]byte(text), &s); {
	case err != nil:
		return nil, fmt.Errorf("it is corrupt: %w", err)
	case s.Version != version:
		return nil, errors.New("it is corrupt: it has no version")
	case len(s.Upstreams) > maxRecords:
		return nil, fmt.Errorf("it has %d upstreams, and the limit is %d", len(s.Upstreams), maxRecords)
	}
	for name, r := range s.Upstreams {
		if r.At.IsZero() || r.Hold < 0 || r.QPS < 0 || r.Climb < 0 {
			return nil, fmt.Errorf("it is corrupt: upstream %.100q has no time, or a negative number", name)
		}
		r.At = r.At.UTC() // so that == compares records
		s.Upstreams[name] = r
	}
	return s.Upstreams, nil
}

// encode puts fresh records over stored ones, and keeps the newest of those that have not expired.
func encode(stored, fresh map[string]record, now time.Time) string {
	records := map[string]record{}
	maps.Copy(records, stored)
	maps.Copy(records, fresh)
	names := slices.SortedFunc(maps.Keys(records), func(a, b string) int {
		return cmp.Or(records[b].At.Compare(records[a].At), cmp.Compare(a, b))
	})
	s := state{Version: version, Upstreams: map[string]record{}}
	for _, name := range names {
		if r := records[name]; !r.expired(now) && len(s.Upstreams) < maxRecords {
			s.Upstreams[name] = r
		}
	}
	text, _ := json.Marshal(s) // cannot fail: the numbers are finite, and the times recent
	return string(text)
}
