package leak

const (
	// A census is a rise if it finds a tenth more contexts than the last rise did, and at least this many.
	smallestRise = 16
	// A leak takes this many rises, with at least this many contexts at the last.
	leakRises, leakLive = 5, 256
	// A program may keep a context for each of its objects, however many there are. So a leak also
	// takes this many contexts beyond one for each key.
	leakSurplus = 50
)

// growth tells a leak from a program that keeps a bounded number of contexts.
type growth struct {
	high   int  // the count at the last rise, which never falls
	rises  int  // since contexts were last seen to be freed in bulk
	freed  int  // contexts that were counted and have gone, since then
	rising bool // whether the last census was a rise
}

// leaks adds a census, and reports whether it shows a leak.
func (g *growth) leaks(c census) bool {
	// A program that frees what it kept does not leak it, though its load may reach new highs.
	if g.freed > g.high/2 {
		g.rises, g.freed = 0, 0
	}
	g.rising = c.live >= max(smallestRise, g.high+g.high/10)
	if !g.rising {
		return false
	}
	g.high = c.live
	g.rises++
	return g.rises >= leakRises && c.live >= leakLive && c.surplus >= leakSurplus
}
