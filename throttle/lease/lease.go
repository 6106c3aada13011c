// Package lease shares what a [throttle.Throttle] has learned with other replicas,
// and with the next process, through one coordination.k8s.io Lease.
//
// A replica that is refused writes its cooldown and its rate. The others watch, and
// follow. There is no list of members, so healthy replicas write nothing.
//
// None of this is on a reconcile's path. If the Lease cannot be read or written,
// each replica says so once and carries on alone.
package lease

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/validation"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// Options says which Lease to use.
type Options struct {
	// Namespace and Name are required. Replicas that share a quota use the same.
	// It must not be the Lease of a leader election.
	Namespace, Name string
	// ReadOnly follows the Lease and never writes it. That takes only the verbs
	// get and watch; writing also takes create and update.
	ReadOnly bool
}

// Sharer keeps a Throttle and a Lease in step while [Sharer.Start] runs. It is a
// controller-runtime Runnable.
type Sharer struct {
	engine  *engine.Engine
	leases  coordinationclient.LeaseInterface
	opts    Options
	id      string // marks this process's records, so that it skips their echo
	started atomic.Bool
	troubles

	// Following and publishing run side by side, and each has its own state.
	exists    bool                     // whether there was a Lease when it was last seen
	seen      map[string]record        // what it held then
	published map[string]upstream.News // this replica's news when it last wrote
}

// New returns a Sharer that has already applied the stored state, so that a
// process restarted in a cooldown sends nothing early. Call it before the
// controllers start. It waits for the API server for five seconds at most, and
// returns an error only for bad arguments.
//
// With a nil Throttle, the Sharer does nothing.
func New(ctx context.Context, t *throttle.Throttle, client coordinationclient.LeasesGetter, o Options) (*Sharer, error) {
	var faults []error
	if client == nil {
		faults = append(faults, errors.New("lease: the client is nil"))
	}
	if why := validation.IsDNS1123Label(o.Namespace); len(why) > 0 {
		faults = append(faults, fmt.Errorf("lease: bad Namespace %.100q: %s", o.Namespace, strings.Join(why, "; ")))
	}
	if why := validation.IsDNS1123Subdomain(o.Name); len(why) > 0 {
		faults = append(faults, fmt.Errorf("lease: bad Name %.100q: %s", o.Name, strings.Join(why, "; ")))
	}
	if len(faults) > 0 {
		return nil, errors.Join(faults...)
	}
	if t == nil {
		return &Sharer{}, nil
	}
	e := engine.Of(t)
	s := &Sharer{engine: e, leases: client.Leases(o.Namespace), opts: o, id: rand.Text()[:10]}
	s.log = e.Log.WithValues("lease", o.Namespace+"/"+o.Name)
	if err := s.read(ctx); err != nil {
		s.begin(cannotRead, err)
	}
	return s, nil
}

// NeedLeaderElection returns false, so that a standby is up to date when it takes
// over.
func (*Sharer) NeedLeaderElection() bool { return false }

// Start follows and writes the Lease until ctx ends. Without a manager, run it in
// a goroutine. Trouble with the API server is logged and retried, not returned.
// At the end it takes up to two seconds to write a refusal that is still unwritten.
func (s *Sharer) Start(ctx context.Context) error {
	if s.engine == nil {
		<-ctx.Done()
		return nil
	}
	if s.started.Swap(true) {
		return errors.New("lease: Start was called twice")
	}
	var publishing sync.WaitGroup
	if !s.opts.ReadOnly {
		publishing.Go(func() { s.publish(ctx) })
	}
	s.follow(ctx)
	publishing.Wait()
	return nil
}
