package upstream

import "time"

// Kind is what an upstream may limit apart. The zero value is a read that spends no quota.
type Kind struct {
	Write   bool
	Counted bool   // whether it spends a quota...
	Quota   string // ...and the name that the service gives that
}

// Use is what an attempt has asked of an upstream, or is expected to.
type Use struct {
	Kind
	Credential uint64 // a hash, of the latest request that spent a quota
}

// Who describes a key that wants to start, or a call that belongs to no reconcile.
type Who struct {
	Tenant string
	Use
	Guessed bool // whether Use is a guess, which leaves its Credential unknown
	Guarded bool // whether a guard sees its calls. If not, its start counts as its one request.
	Rides   bool // whether its calls are known to come with no context, so that a run with no rider made none
	Outside bool // whether it is a call that belongs to no reconcile
	// SkipsLearned says that its start waits only for the limits that the user has declared, as an urgent key's does.
	SkipsLearned bool

	Workers int       // of its controller
	Arrived time.Time // the time of its latest event, or zero if its own requeue brought it back
	Started time.Time // zero until its attempt has started
	Changed bool      // whether that event was for a key that had run or was waiting, whose credential may be new
	History *History  // nil unless its last attempt had to run again
}

// A Lane is what the keys whose turns come at the same time have in common. It is comparable.
type Lane struct {
	Tenant string
	kind   Kind
	flags  laneFlags
	// Keys that wait for their own credential's quota have a lane of their own, so that they hold up no other.
	ownQuota   bool
	credential uint64
}

type laneFlags struct{ guarded, skipsLearned, changed bool }

func (l Lane) tenant() tenantID { return tenantID{name: l.Tenant, Kind: l.kind} }

// A tenantID names a tenant's scope. Services limit reads and writes apart, and count only some requests
// towards a quota, so each kind backs off by itself.
type tenantID struct {
	name string
	Kind
	credential uint64 // tells apart the calls outside a reconcile, which have one name between them
}

func (w *Who) tenant(use Use) tenantID {
	id := tenantID{name: w.Tenant, Kind: use.Kind}
	if w.Outside {
		id.credential = use.Credential
	}
	return id
}
