package bench

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
)

// A draw is a random case in the making. Its number fixes it, so a change in the order
// in which random numbers are taken changes every case, and the published figures with them.
type draw struct {
	*rand.Rand
	Case
	tenants, calls int
	hints          bool
	words          []string
}

func newDraw(number uint64) *draw {
	d := &draw{Rand: rand.New(rand.NewPCG(number, 7)), tenants: 1}
	d.Workers, d.calls, d.Latency, d.Work, d.hints = d.count(1, 200), d.count(1, 5), d.between(0.02, 0.5), 0.1, d.chance(0.4)
	n := d.count(60, 600)
	switch d.IntN(4) {
	case 0:
		d.tenants = n
	case 1, 2:
		d.tenants = d.count(2, 12)
	}
	d.Objects = fleet(n, d.calls, func(i int, o *Object) { o.Tenant = i * d.tenants / n })
	d.say("%dx%d, %d tenants, %d workers, %.0f ms, hints %t", n, d.calls, d.tenants, d.Workers, d.Latency*1000, d.hints)
	return d
}

func (d *draw) chance(p float64) bool { return d.Float64() < p }

// between is uniform on a log scale.
func (d *draw) between(low, high float64) float64 { return low * math.Pow(high/low, d.Float64()) }
func (d *draw) count(low, high int) int {
	return int(math.Round(d.between(float64(low), float64(high))))
}

// say adds to the case's name.
func (d *draw) say(format string, args ...any) {
	d.words = append(d.words, fmt.Sprintf(format, args...))
}

// service is how long the fleet takes if nothing is refused.
func (d *draw) service() float64 {
	return (float64(d.calls)*d.Latency + d.Work) * math.Ceil(float64(len(d.Objects))/float64(d.Workers))
}

// limit draws a limit that the fleet needs about span to get through, and the same limit without any penalty.
func (d *draw) limit(span float64) (server, ideal func() Server) {
	rate := float64(len(d.Objects)*d.calls) / span
	burst := math.Ceil(max(2*float64(d.calls), rate*d.between(1, 10)))
	width := math.Round(d.between(5, 60))
	quota := int(max(2*float64(d.calls), rate*width))
	switch d.IntN(6) {
	case 0:
		d.say("%.3g/s, burst %.0f, penalty", rate, burst)
		return bucket(flat(rate), burst, 1), bucket(flat(rate), burst, 0)
	case 1:
		after, when := rate*d.between(0.3, 30), span*d.between(0.1, 0.6)
		d.say("%.3g/s, burst %.0f, %.3g/s from %.0f s", rate, burst, after, when)
		server = bucket(step(rate, after, when), burst, 0)
	case 2:
		d.say("%d each %.0f s", quota, width)
		server = window(quota, width, width*d.Float64())
	case 3:
		d.say("%d in any %.0f s", quota, width)
		server = sliding(quota, width)
	default:
		d.say("%.3g/s, burst %.0f", rate, burst)
		server = bucket(flat(rate), burst, 0)
	}
	return server, server
}

func (d *draw) done(servers ...func() Server) Case {
	if d.Server, d.Name = all(servers...), strings.Join(d.words, "; "); !d.hints {
		d.Server = mute(d.Server)
	}
	return d.Case
}

// Limit draws a backlog on one rate limit, with its floor.
func Limit(number uint64) Case {
	d := newDraw(number)
	server, ideal := d.limit(max(d.between(60, 1200), 2*d.service()))
	allow := ideal()
	for left := len(d.Objects) * d.calls; left > 0; {
		if ok, wait := allow(Call{T: d.Floor}); ok {
			left--
		} else {
			d.Floor += min(wait, 1) + 1e-6
		}
	}
	if d.Floor < 2*d.service() || d.Floor < 20 { // the limit hardly binds
		return Limit(number + 1<<32)
	}
	return d.done(server)
}

// Mix draws a backlog or a trickle, and troubles: a limit, seats, bad keys, bad tenants, an outage, shedding.
// Objects that are refused for ever, or whose tenant has a small quota, are not timed.
func Mix(number uint64) Case {
	d := newDraw(number)
	n, span := len(d.Objects), d.service()
	if d.chance(0.3) {
		gap := d.between(0.2, 10)
		d.say("one each %.1f s", gap)
		for place, i := range d.Perm(n) {
			d.Objects[i].At = gap * float64(place)
		}
		span = max(span, gap*float64(n))
	}
	var servers []func() Server
	for len(servers) == 0 {
		if d.chance(0.3) {
			count := d.count(1, n*2/5)
			bad, how := d.Perm(n)[:count], "scattered"
			if d.chance(0.5) {
				first := d.IntN(n-count) * d.IntN(2)
				for i := range bad {
					bad[i] = first + i
				}
				how = fmt.Sprint("from ", first)
			}
			isBad := make([]bool, n)
			for _, i := range bad {
				isBad[i], d.Objects[i].Untimed = true, true
			}
			d.say("%d bad keys %s", count, how)
			servers = append(servers, refuse(d.between(5, 3600), func(c Call) bool { return isBad[c.Object] }))
		}
		if d.tenants > 1 && d.tenants < n && d.chance(0.45) {
			count, first := 1+d.IntN(d.tenants/2), d.IntN(d.tenants)
			isBad := func(t int) bool { return (t+d.tenants-first)%d.tenants < count }
			for i := range d.Objects {
				d.Objects[i].Untimed = d.Objects[i].Untimed || isBad(d.Objects[i].Tenant)
			}
			if d.chance(0.4) {
				rate := d.between(0.1, 2)
				d.say("%d tenants have %.2g/s each", count, rate)
				servers = append(servers, perTenant(bucket(flat(rate), float64(2*d.calls), 0), isBad))
			} else {
				d.say("%d bad tenants", count)
				servers = append(servers, refuse(d.between(5, 3600), func(c Call) bool { return isBad(c.Tenant) }))
			}
		}
		if d.chance(0.15) {
			from := span * d.Float64() / 2
			end := from + d.between(1, 600)
			d.say("outage from %.0f to %.0f s", from, end)
			servers = append(servers, func() Server {
				return func(c Call) (bool, float64) { return c.T < from || c.T >= end, end - c.T }
			})
		}
		if d.chance(0.3) {
			share := d.between(0.005, 0.1)
			d.say("sheds %.0f%%", 100*share)
			servers = append(servers, shed(share, 1))
		}
		if d.chance(0.08) {
			count := d.count(1, max(d.Workers/2, 1))
			d.say("%d seats", count)
			servers = append(servers, seats(count, 1))
		} else if d.chance(0.45) {
			server, _ := d.limit(max(d.between(10, 200), span*d.between(0.3, 2)))
			servers = append(servers, server)
		}
	}
	return d.done(servers...)
}

// Tight draws a long backlog on a bucket with next to no burst, where a refusal is often followed by a success.
func Tight(number uint64) Case {
	d := newDraw(number)
	d.calls, d.Work = d.count(1, 3), 0.005
	d.Objects = fleet(2000, d.calls)
	rate := min(d.between(1, 50), float64(d.Workers)/d.Latency/2)
	burst := float64(d.calls * d.count(1, 4))
	d.Floor = 2000 * float64(d.calls) / rate
	d.words = nil
	d.say("2000x%d, %d workers, %.0f ms; %.3g/s, burst %.0f", d.calls, d.Workers, d.Latency*1000, rate, burst)
	return d.done(bucket(flat(rate), burst, 0))
}

// Pollers draws a fleet that polls up to five times as often as one limit allows. Its floor is the time
// in which the limit admits each object once, so an even share of the limit takes less than that.
func Pollers(number uint64) Case {
	d := newDraw(number)
	d.Objects = d.Objects[:d.count(5, len(d.Objects))]
	d.Floor = max(d.between(30, 600), 4*d.service())
	server, _ := d.limit(d.Floor)
	every := d.Floor * d.between(0.2, 1)
	for i := range d.Objects {
		d.Objects[i].Polls, d.Objects[i].Every = 10, every
	}
	d.say("%d of them poll each %.0f s", len(d.Objects), every)
	return d.done(server)
}

// Latecomers draws a backlog in trouble, which is not timed, and objects that arrive later and do not
// share the trouble. The backlog has a limit of its own, or some of it is always refused.
func Latecomers(number uint64) Case {
	d := newDraw(number)
	n, span := len(d.Objects), max(d.between(120, 1200), 4*d.service())
	var trouble func() Server
	from := span * d.between(0.05, 0.4)
	if d.chance(0.6) {
		trouble, _ = d.limit(span)
	} else {
		count := d.count(1, n/2)
		trouble, from = badKeys(0, count, d.between(5, 3600)), d.between(10, 4*3600)
		d.say("%d bad keys", count)
	}
	for i := range d.Objects {
		d.Objects[i].Untimed = true
	}
	count, gap, ownTenant := d.count(1, 300), d.between(0.01, 5), d.chance(0.5)
	for i := range count {
		o := Object{At: from + gap*float64(i), Calls: d.calls, Tenant: d.IntN(d.tenants)}
		if ownTenant {
			o.Tenant = d.tenants
		}
		d.Objects = append(d.Objects, o)
	}
	d.say("%d more from %.0f s, one each %.2f s, own tenant %t", count, from, gap, ownTenant)
	return d.done(onlyFor(n, trouble))
}
