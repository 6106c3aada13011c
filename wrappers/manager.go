package wrappers

import (
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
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
// When the manager starts, one log line names the controllers that are throttled
// and those that are not.
//
// The options apply to every controller. To give one controller more, add it
// through a second Manager around the first, which inherits the first's options.
func Manager(t *throttle.Throttle, mgr manager.Manager, opts ...ManagerOption) manager.Manager {
	if t == nil {
		return mgr
	}
	m := &throttledManager{Manager: mgr, throttle: t}
	if first, nested := mgr.(*throttledManager); nested && first.throttle == t {
		*m = *first
	} else {
		// The report is a runnable so that it runs whichever manager Start is called
		// on. Add fails only on a manager that is stopping, and then it is moot.
		m.coverage = &coverage{log: engine.Of(t).Log, throttled: map[string]bool{}}
		_ = mgr.Add(m.coverage)
	}
	var given managerOptions[reconcile.Request]
	for _, o := range opts {
		if o != nil {
			o.applyToManager(&given)
		}
	}
	m.each, m.except = slices.Concat(m.each, given.each), slices.Concat(m.except, given.except)
	m.coverage.mu.Lock()
	defer m.coverage.mu.Unlock()
	m.coverage.except = append(m.coverage.except, given.except...)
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
	coverage *coverage // shared with the Managers nested around this one
}

// Add changes a controller in place and adds that same value, so the manager
// still finds its methods for leader election and warm-up.
func (m *throttledManager) Add(r manager.Runnable) error {
	c, found := findController(r)
	if !found {
		return m.Manager.Add(r)
	}
	if !c.isThrottled() && !slices.Contains(m.except, c.name()) {
		if err := c.throttle(m.throttle, m.each); err != nil {
			m.coverage.log.Info("A controller is not throttled. Wrap it with wrappers.Controller where it is built, or name it in wrappers.Except",
				"controller", c.name(), "reason", err.Error())
		}
	}
	m.coverage.record(c.name(), c.isThrottled())
	return m.Manager.Add(r)
}
