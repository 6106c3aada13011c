package wrappers

import (
	"errors"
	"reflect"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// controllerPackage declares the type that controller-runtime's constructors and
// builder return. The package is internal, so the type's fields, though they are
// exported, can be reached only by reflection. All of that is in this file.
const controllerPackage = "sigs.k8s.io/controller-runtime/pkg/internal/controller"

// addedController is a controller on its way to a manager, not yet started. Its value
// is controller-runtime's struct, or some other implementation of a controller.
type addedController struct{ value reflect.Value }

// findController returns the controller that r is or wraps, of any request type.
func findController(r manager.Runnable) (addedController, bool) {
	const depth = 8 // runnables can refer to each other in a circle
	v := controllerIn(reflect.ValueOf(r), depth)
	return addedController{v}, v.IsValid()
}

// controllerIn looks in the fields that are embedded or are a [manager.Runnable], as in
// a type that overrides NeedLeaderElection. It returns the zero Value if there is no controller.
func controllerIn(v reflect.Value, depth int) reflect.Value {
	if v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	if s := reflect.Indirect(v); s.Kind() == reflect.Struct && depth > 0 {
		if s.Type().PkgPath() == controllerPackage {
			return s
		}
		for i := range s.NumField() {
			if f := s.Type().Field(i); f.Anonymous || f.Type == reflect.TypeFor[manager.Runnable]() {
				if inner := controllerIn(s.Field(i), depth-1); inner.IsValid() {
					return inner
				}
			}
		}
	}
	if v.IsValid() && v.MethodByName("Reconcile").IsValid() && v.MethodByName("Watch").IsValid() {
		return v
	}
	return reflect.Value{}
}

// field returns a field of controller-runtime's struct, or the zero Value if there is none.
func (c addedController) field(name string) reflect.Value {
	if c.value.Type().PkgPath() != controllerPackage {
		return reflect.Value{}
	}
	return c.value.FieldByName(name)
}

// pointerTo returns the address of a field, or nil unless it is a T that can be set.
func pointerTo[T any](field reflect.Value) (p *T) {
	if field.CanSet() {
		p, _ = field.Addr().Interface().(*T)
	}
	return p
}

// name returns the controller's name, or else that of its Go type.
func (c addedController) name() string {
	if name := c.field("Name"); name.Kind() == reflect.String {
		return name.String()
	}
	return c.value.Type().String()
}

// throttledReconciler is what Controller and Reconciler return, for any request type.
type throttledReconciler interface{ isThrottledReconciler() }

func (*reconciler[R]) isThrottledReconciler() {}

func (c addedController) isThrottled() bool {
	do := c.field("Do")
	return do.Kind() == reflect.Interface && !do.IsNil() && do.Elem().Type().Implements(reflect.TypeFor[throttledReconciler]())
}

type newQueueFunc = func(string, workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimitingInterface[reconcile.Request]

// throttle passes the controller's reconciler, queue and workers through
// [Controller]. If it cannot, it changes nothing and says why.
func (c addedController) throttle(t *throttle.Throttle, opts []Option[reconcile.Request]) error {
	do := pointerTo[reconcile.Reconciler](c.field("Do"))
	newQueue := pointerTo[newQueueFunc](c.field("NewQueue"))
	workers := pointerTo[int](c.field("MaxConcurrentReconciles"))
	switch {
	case c.value.Type().PkgPath() != controllerPackage:
		return errors.New("it is not a controller that controller-runtime built")
	case !c.value.CanSet():
		return errors.New("it is in an unexported field of another runnable")
	case do == nil && c.field("Do").IsValid():
		return errors.New("its request type is not reconcile.Request")
	case do == nil || newQueue == nil || workers == nil:
		return errors.New("its fields are not those of a supported version of controller-runtime")
	}
	// The defaults have been applied by now, so NewQueue already builds the kind of
	// queue that the controller's options or the manager's asked for.
	o, r := Controller(t, c.name(), controller.Options{NewQueue: *newQueue, MaxConcurrentReconciles: *workers}, *do, opts...)
	*do, *newQueue, *workers = r, o.NewQueue, o.MaxConcurrentReconciles
	return nil
}
