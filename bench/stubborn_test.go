package bench

// The draws in this file have refusals that no rate would prevent.

// Lifted draws a backlog on a limit that is lifted part-way, while the server sheds calls throughout.
func Lifted(number uint64) Case {
	d := newDraw(number)
	d.Objects = fleet(len(d.Objects), d.calls)
	when := d.between(60, 200)
	rate := float64(len(d.Objects)*d.calls) / when / d.between(3, 10)
	share := d.between(0.1, 0.3) / float64(d.calls)
	d.say("as one tenant; %.3g/s until %.0f s; sheds %.0f%%", rate, when, 100*share)
	const unlimited = 1e6
	return d.done(shed(share, 1), bucket(step(rate, unlimited, when), float64(4*d.calls), 0))
}

// Trickle draws objects that arrive one by one, of which about half are always refused. Those are not timed.
func Trickle(number uint64) Case {
	d := newDraw(number)
	objects, share := fleet(len(d.Objects), d.calls), d.between(0.3, 0.7)
	for i := 1; i < len(objects); i++ {
		objects[i].Untimed = d.chance(share)
	}
	gap := d.between(0.1, 2)
	for i := range objects {
		objects[i].At = gap * float64(i)
	}
	d.Objects = objects
	d.say("as one tenant; one each %.1f s; %.0f%% bad keys", gap, 100*share)
	return d.done(refuse(1, func(c Call) bool { return objects[c.Object].Untimed }))
}
