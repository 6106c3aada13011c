package quota

import (
	"iter"
	"slices"
	"strings"
	"time"
)

// Paths and names come from outside, so what is kept of them is bounded.
const (
	maxKinds     = 128
	maxResources = 32
	maxSegments  = 12
	maxPathBytes = 512
)

// Request is what tells one kind of call from another.
type Request struct {
	Method, Path string
	// Cheap marks a request that services commonly do not charge for, such as a HEAD.
	// Its kind is held only once one has been refused.
	Cheap bool
}

// kind is a pattern of requests that have all been answered for one resource.
type kind struct {
	method   string
	cheap    bool
	segments []string  // of the path; an empty one matches any
	resource *Resource // nil if the answers announce nothing
	charge   charge
}

// charge is what is known of whether a kind spends its resource.
type charge uint8

const (
	presumed charge = iota // it does, until one is served with nothing left
	free                   // it does not, until one is refused
	proven                 // one has been refused with nothing left
)

// Book is one upstream's resources, and the kinds of request that spend them. The
// zero value is empty.
type Book struct {
	kinds     []*kind
	resources []*Resource
}

func split(path string) []string {
	return strings.SplitN(strings.Trim(path[:min(len(path), maxPathBytes)], "/"), "/", maxSegments)
}

// differences returns how many fixed segments of the kind a request does not share, and
// false if it has another shape altogether.
func (k *kind) differences(r Request, segments []string) (n int, sameShape bool) {
	if k.method != r.Method || k.cheap != r.Cheap || len(k.segments) != len(segments) || k.segments[0] != segments[0] {
		return 0, false
	}
	for i, s := range k.segments {
		if s != "" && s != segments[i] {
			n++
		}
	}
	return n, true
}

// match returns the kind that a request is of, or nil. Kinds are added as exceptions to
// earlier ones, so the latest wins.
func (b *Book) match(r Request, segments []string) *kind {
	for _, k := range slices.Backward(b.kinds) {
		if n, same := k.differences(r, segments); same && n == 0 {
			return k
		}
	}
	return nil
}

// Resource returns what a request is expected to spend, or nil.
func (b *Book) Resource(r Request) *Resource {
	if len(b.kinds) == 0 || r.Method == "" {
		return nil
	}
	if k := b.match(r, split(r.Path)); k != nil && k.charge != free {
		return k.resource
	}
	return nil
}

// Observation is what followed from an answer.
type Observation struct {
	// Resource is the one that the answer named, or nil if the book is full.
	Resource *Resource
	// Charged says that the request is of a kind that spends it.
	Charged bool
	// Eased says that a wait may have got shorter.
	Eased bool
}

// Observe records the announcement in an answer.
func (b *Book) Observe(now time.Time, r Request, answer Answer) Observation {
	i := slices.IndexFunc(b.resources, func(r *Resource) bool { return r.name == answer.Resource })
	if i < 0 {
		if len(b.resources) == maxResources {
			return Observation{}
		}
		i = len(b.resources)
		b.resources = append(b.resources, &Resource{name: strings.Clone(answer.Resource), tenants: map[string]*account{}, cost: 1})
	}
	resource := b.resources[i]
	k := b.learn(r, resource)
	charged := k.charge != free
	switch {
	case answer.Remaining > 0:
	case answer.Refused:
		k.charge = proven
	case k.charge == presumed && resource.account(answer.Tenant).early(answer):
		k.charge = free
	}
	o := Observation{Resource: resource, Charged: k.charge != free, Eased: resource.Wait(answer.Tenant, false).Tenant.After(now)}
	resource.observe(now, answer, charged || o.Charged)
	return o
}

// Unannounced records that a request which was expected to spend something was served
// with no announcement.
func (b *Book) Unannounced(r Request) {
	if b.Resource(r) != nil {
		b.learn(r, nil)
	}
}

// learn returns a kind that matches the request and has the resource. It widens one of
// the same shape if it can, so two repositories' manifests stand for all.
func (b *Book) learn(r Request, resource *Resource) *kind {
	segments := split(r.Path)
	matched := b.match(r, segments)
	if matched != nil && matched.resource == resource {
		return matched
	}
	// A kind that matches with another resource stays, under an exception for this request.
	for _, k := range b.kinds[slices.Index(b.kinds, matched)+1:] {
		if _, same := k.differences(r, segments); same && k.resource == resource {
			for i := range segments {
				if k.segments[i] != segments[i] {
					k.segments[i] = ""
				}
			}
			return k
		}
	}
	if len(b.kinds) == maxKinds {
		b.kinds = slices.Delete(b.kinds, 0, 1)
	}
	for i := range segments {
		segments[i] = strings.Clone(segments[i])
	}
	k := &kind{method: r.Method, cheap: r.Cheap, segments: segments, resource: resource}
	if r.Cheap {
		k.charge = free
	}
	b.kinds = append(b.kinds, k)
	return k
}

// SpentUntil returns whether a resource is spent for everybody, and the latest time at
// which a call for such a resource is worth trying.
func (b *Book) SpentUntil(now time.Time) (until time.Time, spent bool) {
	for _, r := range b.resources {
		if !r.split && r.belief != doubted && r.shared.spent(now) && !r.shared.start.Before(until) {
			until, spent = r.shared.start, true
		}
	}
	return until, spent
}

// SpentTenants returns the tenants whose own allowance is spent, each with the time of
// its next try.
func (b *Book) SpentTenants(now time.Time) iter.Seq2[string, time.Time] {
	return func(yield func(string, time.Time) bool) {
		for _, r := range b.resources {
			for tenant, a := range r.tenants {
				if r.split && r.belief != doubted && a.spent(now) && !yield(tenant, a.start) {
					return
				}
			}
		}
	}
}

// Limit brings every wait forward to the given time, at the latest.
func (b *Book) Limit(latest time.Time) {
	for _, r := range b.resources {
		r.limit(latest)
	}
}

// Forget lifts every hold. Resources that callers still refer to hold nothing either.
func (b *Book) Forget() {
	for _, r := range b.resources {
		*r = Resource{split: true, cost: 1}
	}
	*b = Book{}
}

// Expire forgets what is out of date. It reports whether anything is left to expire.
func (b *Book) Expire(now time.Time) (more bool) {
	for _, r := range b.resources {
		r.expire(now)
		more = more || len(r.tenants) > 0
	}
	return more
}
