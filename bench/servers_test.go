package bench

import "math"

// A Call is what the upstream knows of a request.
type Call struct {
	T              float64 // seconds since the run began
	Object, Tenant int
	InFlight       int     // this one included
	Rand           float64 // from 0 to 1
}

// A Server answers a call. A refusal has a Retry-After if hint is positive.
// Servers keep state, so the functions below return a way to make one for each run.
type Server func(Call) (ok bool, hint float64)

// bucket is a token bucket that starts full. A refusal costs penalty tokens, down to a minute's debt.
func bucket(rate func(float64) float64, burst, penalty float64) func() Server {
	return func() Server {
		tokens, last := burst, 0.0
		return func(c Call) (bool, float64) {
			r := rate(c.T)
			tokens, last = min(burst, tokens+r*(c.T-last)), c.T
			if tokens >= 1 {
				tokens--
				return true, 0
			}
			tokens = max(tokens-penalty, -60*r)
			return false, (1 - tokens) / r
		}
	}
}

func flat(rate float64) func(float64) float64 { return func(float64) float64 { return rate } }

func step(before, after, when float64) func(float64) float64 {
	return func(t float64) float64 {
		if t < when {
			return before
		}
		return after
	}
}

// window serves n calls in each fixed period, of which phase has passed at the start.
func window(n int, width, phase float64) func() Server {
	return func() Server {
		index, used := 0.0, 0
		return func(c Call) (bool, float64) {
			if i := math.Floor((c.T + phase) / width); i != index {
				index, used = i, 0
			}
			used++
			return used <= n, (index+1)*width - phase - c.T
		}
	}
}

// sliding serves n calls in any stretch of width seconds.
func sliding(n int, width float64) func() Server {
	return func() Server {
		var log []float64
		return func(c Call) (bool, float64) {
			for len(log) > 0 && log[0] <= c.T-width {
				log = log[1:]
			}
			if len(log) == n {
				return false, log[0] + width - c.T
			}
			log = append(log, c.T)
			return true, 0
		}
	}
}

// refuse refuses the calls that match.
func refuse(hint float64, match func(Call) bool) func() Server {
	return func() Server { return func(c Call) (bool, float64) { return !match(c), hint } }
}

// shed refuses a share of the calls at random.
func shed(share, hint float64) func() Server {
	return refuse(hint, func(c Call) bool { return c.Rand < share })
}

// seats serves n calls at once.
func seats(n int, hint float64) func() Server {
	return refuse(hint, func(c Call) bool { return c.InFlight > n })
}

// until refuses every call before end.
func until(end float64) func() Server { return refuse(0, func(c Call) bool { return c.T < end }) }

func badKeys(first, end int, hint float64) func() Server {
	return refuse(hint, func(c Call) bool { return c.Object >= first && c.Object < end })
}

// perTenant gives each tenant that matches a limit of its own.
func perTenant(limit func() Server, match func(tenant int) bool) func() Server {
	return func() Server {
		limits := map[int]Server{}
		return func(c Call) (bool, float64) {
			if !match(c.Tenant) {
				return true, 0
			}
			if limits[c.Tenant] == nil {
				limits[c.Tenant] = limit()
			}
			return limits[c.Tenant](c)
		}
	}
}

// all passes a call through each server in turn.
func all(makers ...func() Server) func() Server {
	return func() Server {
		var servers []Server
		for _, m := range makers {
			servers = append(servers, m())
		}
		return func(c Call) (bool, float64) {
			for _, s := range servers {
				if ok, hint := s(c); !ok {
					return false, hint
				}
			}
			return true, 0
		}
	}
}

// mute removes Retry-After.
func mute(maker func() Server) func() Server {
	return func() Server {
		s := maker()
		return func(c Call) (bool, float64) { ok, _ := s(c); return ok, 0 }
	}
}

// limit is a plain token bucket with no Retry-After.
func limit(rate, burst float64) func() Server { return mute(bucket(flat(rate), burst, 0)) }

// onlyFor applies a limit to the first n objects.
func onlyFor(n int, maker func() Server) func() Server {
	return func() Server {
		s := maker()
		return func(c Call) (bool, float64) {
			if c.Object >= n {
				return true, 0
			}
			return s(c)
		}
	}
}

// drained starts a limit with nothing left.
func drained(maker func() Server) func() Server {
	return func() Server {
		s := maker()
		for ok := true; ok; {
			ok, _ = s(Call{})
		}
		return s
	}
}

// once refuses one object's first call.
func once(object int) func() Server {
	return func() Server {
		seen := false
		return func(c Call) (bool, float64) {
			first := c.Object == object && !seen
			seen = seen || first
			return !first, 0
		}
	}
}
