package bench

import (
	"math"
	"time"
)

const forever = time.Duration(math.MaxInt64)

// trouble is a cause of refusals other than the upstream's one limit. A request
// that it refuses spends none of that limit.
type trouble struct {
	only        func(*object) bool // the objects that it hits, or nil for all
	share       float64            // of their requests, refused at random; 1 is all of them
	quota       func() limit       // in place of share, a limit that each tenant has to itself
	retryAfter  time.Duration      // sent with share's refusals, and never past until
	from, until time.Duration      // a zero until is never
}

func (t trouble) end() time.Duration {
	if t.until == 0 {
		return forever
	}
	return t.until
}

func (t trouble) hits(o *object, now time.Duration) bool {
	return now >= t.from && now < t.end() && (t.only == nil || t.only(o))
}

// forgotten is when the trouble has to have stopped costing anything. Nobody can
// see it end without asking, so it is allowed what a key that it refused from
// the start would be: half as long again.
func (t trouble) forgotten() time.Duration {
	if t.until == 0 {
		return forever
	}
	return t.from + allowed(t.until-t.from)
}

func firstKey(o *object) bool    { return o.index == 0 }
func firstTenant(o *object) bool { return o.tenant == 0 }
func isLate(o *object) bool      { return o.late }
