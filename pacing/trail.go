package pacing

// trail holds a few marks from the later part of a climb.
//
// A bucket that is full wastes its refill, so after a slow start the average
// between two refusals is far below the limit. But whatever was served in any
// stretch, beyond one burst, has to have been refill.
type trail []Mark

// add keeps m if it is far enough from the last, after the given steps of the climb.
func (t *trail) add(m Mark, steps float64) {
	const length = 16
	if n := len(*t); n == 0 || m.items-(*t)[n-1].items >= max(1, steps/length) {
		*t = append((*t)[max(n+1-length, 0):], m)
	}
}

// refill returns the highest rate that a stretch up to the refusal proves.
func (t trail) refill(refusal Mark, burst float64) (qps float64) {
	for _, m := range t {
		// In a shorter stretch, answers that arrive together would pass for a rate.
		if s := refusal.since(m); s.seconds > 5*stepTime.Seconds() {
			qps = max(qps, (s.calls-burst)/s.seconds)
		}
	}
	return qps
}
