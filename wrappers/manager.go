package wrappers

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// Manager throttles a whole operator. Use the result in place of mgr: every
// controller that is added through it is throttled as by [Controller], under its
// own name, and keeps its own options and the manager's defaults. Other runnables
// pass through.
//
// A controller that [Controller] or [Reconciler] has wrapped is left as it is.
// One that cannot be wrapped, such as one whose request type is not
// [reconcile.Request], runs unthrottled and is named in a warning. Manager never
// sees a controller that was added to mgr itself, or that its owner starts.
//
// The options apply to every controller. To give one controller more, add it
// through a second Manager around the first, which inherits the first's options.
func Manager(t *throttle.Throttle, mgr manager.Manager, opts ...ManagerOption) manager.Manager {
	if t == nil {
		return mgr
	}
	var given managerOptions[reconcile.Request]
	for _, o := range opts {
		if o != nil {
			o.applyToManager(&given)
		}
	}
	m := &throttledManager{Manager: mgr, throttle: t, log: engine.Of(t).Log, added: &controllerNames{}}
	first, nested := mgr.(*throttledManager)
	if nested && first.throttle == t {
		*m = *first
	}
	m.each = slices.Concat(m.each, given.each)
	m.except = slices.Concat(m.except, given.except)

	if len(given.except) > 0 {
		// The check is a runnable so that it runs whichever manager Start is called
		// on. Add fails only on a manager that is stopping, and then it is moot.
		_ = m.Manager.Add(&exceptCheck{except: given.except, added: m.added, log: m.log})
	}
	return m
}

// ManagerOption adjusts [Manager]. It is the result of [Except], or any [Option]
// for keys of type [reconcile.Request], such as [WithUrgent].
type ManagerOption interface {
	applyToManager(*managerOptions[reconcile.Request])
}

// managerOptions has a type parameter so that an Option for any other type of
// key does not compile as a ManagerOption.
type managerOptions[K comparable] struct {
	each   []Option[K] // given to each controller
	except []string    // the names of the controllers to leave out
}

//nolint:unused // The linter misses that Option[reconcile.Request] implements ManagerOption.
func (o Option[K]) applyToManager(m *managerOptions[K]) { m.each = append(m.each, o) }

// Except makes [Manager] leave the named controllers as they are. A name that no
// controller has by the time the manager starts is logged as a warning.
func Except(controllers ...string) ManagerOption { return exceptOption(controllers) }

type exceptOption []string

func (o exceptOption) applyToManager(m *managerOptions[reconcile.Request]) {
	m.except = append(m.except, o...)
}

type throttledManager struct {
	manager.Manager
	managerOptions[reconcile.Request]
	throttle *throttle.Throttle
	log      logr.Logger
	added    *controllerNames // shared with the Managers nested around this one
}

// Add changes a controller in place and adds that same value, so the manager
// still finds its methods for leader election and warm-up.
func (m *throttledManager) Add(r manager.Runnable) error {
	c, isController := inspectController(r)
	if isController {
		m.wrap(c)
	}
	return m.Manager.Add(r)
}

func (m *throttledManager) wrap(c addedController) {
	name := c.name()
	m.added.insert(name)
	if slices.Contains(m.except, name) || c.isThrottled() {
		return
	}
	err := c.throttle(m.throttle, m.each)
	if err != nil {
		m.log.Info("A controller is not throttled. Wrap it with wrappers.Controller where it is built, or name it in wrappers.Except",
			"controller", name, "reason", err.Error())
	}
}

// controllerNames is a set that is safe for concurrent use, because controllers
// can be added to a running manager.
type controllerNames struct {
	mu  sync.Mutex
	set map[string]struct{}
}

func (n *controllerNames) insert(name string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.set == nil {
		n.set = map[string]struct{}{}
	}
	n.set[name] = struct{}{}
}

func (n *controllerNames) sorted() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Sorted(maps.Keys(n.set))
}

// exceptCheck warns of the names given to Except that no controller has. A
// misspelt name would otherwise throttle the controller that it was meant to spare.
type exceptCheck struct {
	except []string
	added  *controllerNames
	log    logr.Logger
}

func (c *exceptCheck) Start(context.Context) error {
	added := c.added.sorted()
	for _, name := range c.except {
		if !slices.Contains(added, name) {
			c.log.Info("A name given to wrappers.Except matches no controller so far", "name", name, "nearest", names.Nearest(name, added))
		}
	}
	return nil
}

// NeedLeaderElection is false so that a standby replica warns too.
func (*exceptCheck) NeedLeaderElection() bool { return false }
