package bench

import "slices"

// A Case is a fleet and an upstream. Its times are in seconds.
type Case struct {
	Name          string
	Objects       []Object
	Workers       int
	Latency, Work float64 // of a call, and of the rest of a reconcile
	Server        func() Server
	Floor         float64 // if positive, the least time that any client could take
}

// An Object is one key, which has one event.
type Object struct {
	Tenant  int     // its namespace
	At      float64 // when its event arrives
	Calls   int     // in a row, in one reconcile
	Untimed bool    // whether a run's time leaves it out
	Polls   int     // further reconciles, each due Every after the last good one
	Every   float64
}

type edit func(i int, o *Object)

// fleet returns n objects that make so many calls each.
func fleet(n, calls int, edits ...edit) []Object {
	objects := make([]Object, n)
	for i := range objects {
		objects[i].Calls = calls
		for _, e := range edits {
			e(i, &objects[i])
		}
	}
	return objects
}

func arriving(from, gap float64) edit { return func(i int, o *Object) { o.At = from + gap*float64(i) } }
func tenantsOf(size int) edit         { return func(i int, o *Object) { o.Tenant = i / size } }
func tenant(n int) edit               { return func(_ int, o *Object) { o.Tenant = n } }
func untimed(first, end int) edit {
	return func(i int, o *Object) { o.Untimed = i >= first && i < end }
}

func row(name string, floor float64, objects []Object, server func() Server) Case {
	return Case{Name: name, Floor: floor, Objects: objects, Server: server, Workers: 10, Latency: 0.05, Work: 0.1}
}

func (c Case) with(workers int, latency float64) Case {
	c.Workers, c.Latency = workers, latency
	return c
}

// Rows are the named cases.
var Rows = []Case{
	row("bucket", 110.5, fleet(375, 3), limit(10, 20)),
	row("bucket-namespace-each", 110.5, fleet(375, 3, tenantsOf(1)), limit(10, 20)),
	row("bucket-5-tenants", 110.5, fleet(375, 3, tenantsOf(75)), limit(10, 20)),
	row("bucket-2-tenants", 110.5, fleet(375, 3, tenantsOf(188)), limit(10, 20)),
	row("bucket-hint", 110.5, fleet(375, 3), bucket(flat(10), 20, 0)),
	row("bucket-10x", 1123, fleet(3750, 3), limit(10, 20)),
	row("slow-bucket", 1115, fleet(375, 3), limit(1, 10)),
	row("penalty", 110.5, fleet(375, 3), mute(bucket(flat(10), 20, 1))),
	row("window", 300, fleet(375, 3), mute(window(200, 60, 0))),
	row("window-hint", 300, fleet(375, 3), window(200, 60, 0)),
	row("outage", 710, fleet(375, 3), all(until(600), limit(10, 20))),
	row("hundred-in-six-hours", 43200, fleet(150, 2), limit(100.0/21600, 100)),
	row("fast", 20, fleet(20000, 1), limit(1000, 200)).with(400, 0.05),
	row("slow-answers", 117, fleet(375, 3), limit(10, 20)).with(50, 3),
	row("seats", 180, fleet(1500, 3), seats(10, 0)).with(50, 0.5),
	row("seats-hint", 180, fleet(1500, 3), seats(10, 1)).with(50, 0.5),
	row("limit-lifted", 157, fleet(1500, 3), mute(bucket(step(1, 1000, 120), 20, 0))),
	row("noisy-bucket", 123, fleet(375, 3), all(shed(0.1, 0), limit(10, 20))),
	row("long-reconcile", 560, fleet(3, 100), limit(0.5, 20)),
	row("mixed-sizes", 116, fleet(400, 1, func(i int, o *Object) {
		if i%20 == 0 {
			o.Calls = 40
		}
	}), limit(10, 20)),
	row("tenant-quotas", 140, fleet(1500, 1, tenantsOf(150)), perTenant(limit(1, 10), func(int) bool { return true })),
	row("shed-2", 0, fleet(1500, 3), shed(0.02, 0)),
	row("shed-10", 0, fleet(1500, 3), shed(0.10, 0)),
	row("shed-30", 0, fleet(1500, 1), shed(0.30, 0)),
	row("shed-50", 0, fleet(1500, 1), shed(0.50, 0)),
	row("shed-hint", 0, fleet(1500, 3), shed(0.02, 5)),
	row("poisoned", 0, fleet(395, 3, untimed(0, 20)), badKeys(0, 20, 0)),
	row("bad-run", 0, fleet(1200, 2, untimed(200, 500)), badKeys(200, 500, 0)),
	row("one-key-hint", 0, fleet(375, 3, untimed(100, 101)), badKeys(100, 101, 3600)),
	row("one-tenant", 0, fleet(1500, 3, tenantsOf(300), untimed(0, 300)), badKeys(0, 300, 0)),
	row("one-tenant-hint", 0, fleet(1500, 3, tenantsOf(300), untimed(0, 300)), badKeys(0, 300, 3600)),
	row("half-the-tenants", 0, fleet(800, 2, tenantsOf(20), untimed(0, 400)), badKeys(0, 400, 900)),
	row("slow-tenant", 0, fleet(1500, 3, tenantsOf(300), untimed(0, 300)), perTenant(limit(1, 10), func(t int) bool { return t == 0 })),
	row("flood", 0, slices.Concat(fleet(1500, 3, untimed(0, 1500)), fleet(20, 3, tenant(1), arriving(60, 10))), limit(10, 20)),
	row("told-an-hour", 3615, fleet(1000, 1), func() Server {
		return func(c Call) (bool, float64) { return c.T >= 3600, 3600 - c.T }
	}),
	row("slow-refill", 7200, fleet(10, 2), mute(drained(bucket(flat(60.0/21600), 100, 0)))),
	row("stray", 0, slices.Concat(fleet(10, 1, untimed(0, 10)), fleet(1, 1, arriving(10800, 0))), all(badKeys(0, 10, 0), once(10))),
	row("bad-then-work", 0, slices.Concat(fleet(20, 1, untimed(0, 20)), fleet(500, 1, arriving(3600, 0))), badKeys(0, 20, 0)),
	row("edit-behind-backlog", 0, slices.Concat(fleet(1500, 3, untimed(0, 1500)), fleet(20, 3, arriving(60, 10))), limit(10, 20)),
	row("steady", 0, fleet(4000, 2, arriving(0, 0.16)), limit(10, 20)),
	row("blip", 0, fleet(3750, 3), until(3)),
	row("blip-then-work", 0, slices.Concat(fleet(30, 3, untimed(0, 30)), fleet(1500, 3, arriving(120, 0))), until(20)),
}

func rowNamed(name string) Case {
	for _, c := range Rows {
		if c.Name == name {
			return c
		}
	}
	panic("no row is named " + name)
}
