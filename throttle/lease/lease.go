// Package lease shares what a [throttle.Throttle] has learned with other replicas,
// and with the next process, through one coordination.k8s.io Lease.
//
// A replica that is refused writes the cooldown and a rate for each replica. The
// others watch, and follow. Nobody keeps a list of members, so a healthy fleet
// writes nothing, and a throttled one writes about once for each cut, whatever
// its size.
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
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// requestTimeout bounds each call to the API server, and so the wait in New.
const requestTimeout = 5 * time.Second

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
	log     logr.Logger
	id      string // marks this process's records, so that it skips their echo
	started atomic.Bool

	// The rest belongs to New, and then to Start.
	current   *coordinationv1.Lease // nil if there is none
	stored    map[string]record     // what current holds
	foreign   bool                  // whether current has a newer format, and must be left alone
	published map[string]time.Time  // the latest news written, by upstream
	troubles  map[string]bool       // those that have been logged and have not ended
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
	s := &Sharer{
		engine: e, leases: client.Leases(o.Namespace), opts: o, id: rand.Text()[:10],
		log:       e.Log.WithValues("lease", o.Namespace+"/"+o.Name),
		published: map[string]time.Time{}, troubles: map[string]bool{},
	}
	if err := s.read(ctx); err != nil {
		s.trouble(cannotRead, err)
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
	s.run(ctx)
	return nil
}

// What can go wrong. Each is logged when it begins, and not again until it has ended.
const (
	cannotRead  = "Cannot read the Lease, so this replica carries on alone"
	cannotWrite = "Cannot write the Lease, so other replicas will not hear of this one's refusals"
	deleted     = "The Lease was deleted, so this replica carries on alone until one is written"
	unusable    = "Ignoring the state in the Lease"
)

func (s *Sharer) trouble(what string, cause error) {
	if s.troubles[what] {
		return
	}
	s.troubles[what] = true
	if cause == nil {
		s.log.Info(what)
		return
	}
	s.log.Info(what, "cause", cause.Error())
}
