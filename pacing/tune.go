package pacing

import (
	"os"
	"strconv"
)

func P(name string, d float64) float64 {
	if v, err := strconv.ParseFloat(os.Getenv("P_"+name), 64); err == nil {
		return v
	}
	return d
}

var (
	firstGuess   = P("first", 2)
	firstShare   = P("fshare", 0.25)
	margin       = P("margin", 0.05)
	power        = P("power", 3)
	minHorizon   = P("minH", 2)
	maxHorizon   = P("maxH", 30)
	grow         = P("grow", 2.5)
	shrink       = P("shrink", 2.5)
	tol          = P("tol", 0.15)
	back         = P("back", 0.1)
	skip0        = P("skip0", 0.5)
	shrinkDown   = P("shrinkDown", 1.5)
	midHorizon   = P("midH", 4)
	cutTo        = P("cutTo", 0.95)
	back2        = P("back2", 0.02)
	partialShare = P("pshare", 0.5)
	few          = P("few", 3.5)
	stretch      = P("stretch", 2)
	keep         = P("keep", 0.5)
	rest         = P("rest", 1.5)
	firstProbe   = P("fprobe", 1.3)
	bonus        = P("bonus", 0.8)
	skip1        = P("skip1", 1.5)
	skip2        = P("skip2", 1.5)
	costH        = P("costH", 3)
	probeTurns   = P("pturns", 6)
	share        = P("share", 0.25)
	fewest       = P("fewest", 3)
	deepest      = P("deepest", 30)
)
