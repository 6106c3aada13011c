package quota

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"
)

// service plays answers to a book. Each comes a second after the last, and at once.
type service struct {
	Book
	now time.Time
}

func newService() *service { return &service{now: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)} }

func get(path string) Request  { return Request{Method: "GET", Path: path} }
func head(path string) Request { return Request{Method: "HEAD", Path: path, Cheap: true} }

var item = get("/v1/items/a")

// window is a served answer of a fixed window, for tenant a.
func window(remaining int, reset time.Duration) Answer {
	return Answer{Announcement: Announcement{Remaining: remaining, Reset: reset}, Tenant: "a", Longest: time.Hour}
}

// bucket is one of an allowance that gives back a call each minute.
func bucket(remaining int) Answer {
	a := window(remaining, time.Hour)
	a.Soonest = time.Minute
	return a
}

func (a Answer) refused() Answer          { a.Refused = true; return a }
func (a Answer) to(tenant string) Answer  { a.Tenant = tenant; return a }
func (a Answer) named(name string) Answer { a.Resource = name; return a }
func (a Answer) after(calls int) Answer   { a.Earlier = calls; return a }

func (s *service) says(r Request, a Answer) Observation {
	s.pass(time.Second)
	a.Started = s.now
	return s.Observe(s.now, r, a)
}

func (s *service) pass(d time.Duration) { s.now = s.now.Add(d) }

func (s *service) until(t time.Time) time.Duration { return max(t.Sub(s.now), 0) }

func (s *service) take(tenant string, queued bool) Claim {
	return s.Resource(item).Take(s.now, tenant, queued)
}

func TestWhichRequestsSpend(t *testing.T) {
	for _, c := range []struct {
		why     string
		history func(*service)
		request Request
		want    string // the resource, if any
	}{
		{"two paths stand for their like", func(*service) {}, get("/v2/c/manifests/3"), "pulls"},
		{"but not for another fixed segment", func(*service) {}, get("/v2/a/blobs/1"), ""},
		{"nor another method", func(*service) {}, Request{Method: "PUT", Path: "/v2/a/manifests/1"}, ""},
		{"a cheap request shows the quota and does not spend it", func(s *service) {
			s.says(head("/v2/a/manifests/1"), bucket(0).named("pulls"))
		}, head("/v2/a/manifests/1"), ""},
		{"until one is refused", func(s *service) {
			s.says(head("/v2/a/manifests/1"), bucket(0).named("pulls").refused())
		}, head("/v2/a/manifests/1"), "pulls"},
		{"which takes a refusal with nothing left", func(s *service) {
			s.says(head("/v2/a/manifests/1"), bucket(7).named("pulls").refused())
		}, head("/v2/a/manifests/1"), ""},
		{"a kind that is served with nothing left is free", func(s *service) {
			s.says(get("/v2/a/manifests/1"), bucket(0).named("pulls"))
			s.says(get("/limits"), bucket(0).named("pulls"))
		}, get("/limits"), ""},
		{"unless it has been refused before", func(s *service) {
			s.says(get("/v2/a/manifests/1"), bucket(0).named("pulls").refused())
			s.says(get("/v2/a/manifests/1"), bucket(0).named("pulls"))
		}, get("/v2/a/manifests/1"), "pulls"},
		{"another resource makes an exception", func(s *service) {
			s.says(get("/v2/c/manifests/3"), bucket(9).named("mirror"))
		}, get("/v2/c/manifests/3"), "mirror"},
		{"and leaves the rule", func(s *service) {
			s.says(get("/v2/c/manifests/3"), bucket(9).named("mirror"))
		}, get("/v2/d/manifests/3"), "pulls"},
		{"so does an answer with no quota", func(s *service) { s.Unannounced(get("/v2/c/manifests/3")) }, get("/v2/c/manifests/3"), ""},
	} {
		s := newService()
		s.says(get("/v2/a/manifests/1"), bucket(9).named("pulls"))
		s.says(get("/v2/b/manifests/2"), bucket(8).named("pulls"))
		c.history(s)
		var got string
		if r := s.Resource(c.request); r != nil {
			got = r.name
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", c.why, got, c.want)
		}
	}
}

func TestHowLongNewWorkWaits(t *testing.T) {
	const short, long = time.Minute, 30 * time.Minute
	for _, c := range []struct {
		why     string
		answers []Answer
		then    func(*service)
		tenant  string
		want    time.Duration
	}{
		{why: "nothing is held while calls remain", answers: []Answer{window(1, short)}, tenant: "a"},
		{why: "a window is waited out", answers: []Answer{window(0, short)}, tenant: "a", want: short},
		{why: "but not beyond the longest wait", answers: []Answer{window(0, 9*time.Hour).refused()}, tenant: "a", want: time.Hour},
		{why: "a long wait is tested", answers: []Answer{window(0, long)}, tenant: "a", want: witnessDelay},
		{why: "until a refusal confirms it", answers: []Answer{window(0, long).refused()}, tenant: "a", want: long},
		{why: "which one with a call left does not", answers: []Answer{window(1, long).refused(), window(0, long)}, tenant: "a", want: witnessDelay},
		{why: "headers that go on saying zero are not believed", answers: []Answer{window(0, time.Second), window(0, short)}, tenant: "a"},
		{why: "unless a refusal has borne them out", answers: []Answer{window(0, time.Second).refused(), window(0, short)}, tenant: "a", want: short},
		{why: "a bucket is tried when one call may be back", answers: []Answer{bucket(0)}, tenant: "a", want: time.Minute},
		{why: "and later if none was", answers: []Answer{bucket(0)}, tenant: "a", want: 2 * time.Minute,
			then: func(s *service) { s.pass(time.Minute); s.says(item, bucket(0).refused()) }},
		{why: "an early call does not show that", answers: []Answer{bucket(0), bucket(0).refused()}, tenant: "a", want: time.Minute},
		{why: "free calls do not put the try off", answers: []Answer{bucket(0)}, tenant: "a", want: time.Minute - time.Second,
			then: func(s *service) { s.says(head("/"), bucket(0)) }},
		{why: "work that was refused halfway waits for all its calls", answers: []Answer{bucket(0), bucket(0).refused().after(2)},
			tenant: "a", want: 3 * time.Minute},
		{why: "less those that remain", answers: []Answer{bucket(0), bucket(0).refused().after(2), bucket(2)}, tenant: "a", want: time.Minute},
		{why: "which is forgotten once there is plenty", answers: []Answer{bucket(0), bucket(0).refused().after(2), bucket(50), bucket(1)}, tenant: "a"},
		{why: "a late answer to an earlier call is stale", answers: []Answer{window(0, short)}, tenant: "a", want: short,
			then: func(s *service) { s.Observe(s.now, item, window(5, short)) }},
		{why: "calls under way count as spent", answers: []Answer{window(2, short)}, tenant: "a", want: answerTime,
			then: func(s *service) { s.take("a", false); s.take("a", false) }},
		{why: "until they end", answers: []Answer{window(1, short)}, tenant: "a", then: func(s *service) { s.take("a", false).Release() }},

		{why: "another tenant is a witness", answers: []Answer{window(0, short)}, tenant: "b", want: witnessDelay},
		{why: "once", answers: []Answer{window(0, short), window(0, short).refused().to("b")}, tenant: "b", want: short},
		{why: "witnesses are rationed", answers: []Answer{window(0, short)}, tenant: "d", want: time.Second,
			then: func(s *service) { s.take("b", true).Release(); s.take("c", true).Release() }},
		{why: "calls that did not wait are no witnesses", answers: []Answer{window(0, short)}, tenant: "d", want: witnessDelay,
			then: func(s *service) { s.take("b", false).Release(); s.take("c", false).Release() }},
		{why: "plenty renews the ration", answers: []Answer{window(0, short)}, tenant: "d", want: witnessDelay, then: func(s *service) {
			for range 10 {
				s.take("b", true).Release()
			}
			s.says(item, window(50, short))
			s.says(item, window(0, short))
		}},
		{why: "and lets a tenant be a witness again", answers: []Answer{window(0, short), window(50, short), window(0, short).to("b")},
			tenant: "a", want: witnessDelay},
		{why: "one that made no call does not count", answers: []Answer{window(0, short)}, tenant: "d", want: witnessDelay,
			then: func(s *service) { s.take("b", true).Release(); s.take("c", true).Cancel() }},
		{why: "with no resets to compare, there are more", answers: []Answer{bucket(0)}, tenant: "d", want: witnessDelay,
			then: func(s *service) { s.take("b", true).Release(); s.take("c", true).Release() }},
		{why: "a witness with plenty leaves the hold on the first", answers: []Answer{window(0, short), window(50, short).to("b")},
			tenant: "a", want: short - time.Second},
		{why: "and frees the rest", answers: []Answer{window(0, short), window(50, short).to("b"), window(0, short).refused()}, tenant: "c"},
		{why: "so does one with another reset", answers: []Answer{window(0, short), window(0, long).refused().to("b")}, tenant: "c"},

		{why: "new settings cut a wait", answers: []Answer{window(0, short)}, tenant: "a", want: time.Second,
			then: func(s *service) { s.Limit(s.now.Add(time.Second)) }},
		{why: "Forget frees those who still refer to the resource", answers: []Answer{window(0, short)}, tenant: "a", then: (*service).Forget},
	} {
		s := newService()
		var r *Resource
		for _, a := range c.answers {
			r = s.says(item, a).Resource
		}
		if c.then != nil {
			c.then(s)
		}
		if got := s.until(r.Wait(c.tenant, true).Tenant); got != c.want {
			t.Errorf("%s: got %v, want %v", c.why, got, c.want)
		}
	}
}

func TestATenantsOwnAllowanceHoldsNobodyElse(t *testing.T) {
	s := newService()
	s.says(item, window(0, time.Minute))
	r := s.says(item, window(50, time.Minute).to("b")).Resource
	if w := r.Wait("a", false); s.until(w.Tenant) == 0 || s.until(w.Everybody) > 0 {
		t.Errorf("got %+v", w)
	}
}

func TestAServiceThatAnnouncesNothingHoldsAndAllocatesNothing(t *testing.T) {
	s := newService()
	allocations := testing.AllocsPerRun(10, func() {
		if s.Resource(item).Wait("a", true) != (Wait{}) || s.take("a", true).Release() {
			t.Error("a call was held")
		}
	})
	if allocations > 0 {
		t.Errorf("a call makes %v allocations", allocations)
	}
}

func TestWorkUnderWayWaitsOnlyForACallThatIsBackSoon(t *testing.T) {
	s := newService()
	r := s.says(item, bucket(0)).Resource
	for patience, want := range map[time.Duration]time.Duration{time.Hour: time.Minute, time.Second: 0} {
		if got := s.until(r.Continue("a", s.now.Add(patience))); got != want {
			t.Errorf("with patience for %v, it waits %v, want %v", patience, got, want)
		}
	}
}

func TestAFreeCallThatShowsPlentyEndsTheWait(t *testing.T) {
	s := newService()
	s.says(item, bucket(0))
	if o := s.says(head("/"), bucket(50)); !o.Eased || s.until(o.Resource.Wait("a", false).Tenant) > 0 {
		t.Errorf("got %+v", o)
	}
}

func TestATenantsHoldIsReportedUntilItExpires(t *testing.T) {
	s := newService()
	s.says(item, window(0, time.Minute))
	if until, spent := s.SpentUntil(s.now); !spent || s.until(until) != time.Minute {
		t.Errorf("spent for everybody: %t, until %v", spent, until)
	}
	s.says(item, window(50, time.Minute).to("b"))
	_, spent := s.SpentUntil(s.now)
	if held := maps.Collect(s.SpentTenants(s.now)); spent || len(held) != 1 || held["a"].IsZero() {
		t.Errorf("spent for everybody: %t, and for %v", spent, held)
	}
	if !s.Expire(s.now) || s.Expire(s.now.Add(time.Minute)) {
		t.Error("the hold does not expire at its reset")
	}
}

func TestWhatIsKeptIsBounded(t *testing.T) {
	s := newService()
	for i := range maxTenants + 10 {
		name := fmt.Sprint(i)
		s.says(get("/"+name+strings.Repeat("/long", 200)), window(0, time.Hour).refused().to(name))
		s.says(item, window(1, time.Hour).named(name))
	}
	if len(s.kinds) > maxKinds || len(s.resources) > maxResources || len(s.resources[0].tenants) > maxTenants {
		t.Errorf("%d kinds, %d resources and %d tenants", len(s.kinds), len(s.resources), len(s.resources[0].tenants))
	}
	if segments := s.kinds[len(s.kinds)-1].segments; len(segments) > maxSegments || len(strings.Join(segments, "/")) > maxPathBytes {
		t.Errorf("a path is kept as %q", segments)
	}
}
