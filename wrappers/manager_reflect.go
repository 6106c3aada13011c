package wrappers

import (
	"errors"
	"fmt"
	"reflect"

	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// controllerPackage declares the type that controller-runtime's constructors and
// builder return. The package is internal, so the type's fields, though they are
// exported, can be reached only by reflection. All of that is in this file.
const controllerPackage = "sigs.k8s.io/controller-runtime/pkg/internal/controller"

// addedController is a controller on its way to a manager, not yet started.
type addedController struct {
	runnable manager.Runnable
	// fields is controller-runtime's struct. It is the zero Value if the runnable
	// is some other implementation of a controller.
	fields reflect.Value
}

// inspectController reports whether r is a controller, of any request type.
func inspectController(r manager.Runnable) (addedController, bool) {
	v := reflect.ValueOf(r)
	if !hasControllerMethods(v) {
		return addedController{}, false
	}
	return addedController{runnable: r, fields: controllerStruct(v)}, true
}

func hasControllerMethods(v reflect.Value) bool {
	if !v.IsValid() {
		return false
	}
	_, reconciles := v.Type().MethodByName("Reconcile")
	_, watches := v.Type().MethodByName("Watch")
	return reconciles && watches
}

// controllerStruct finds controller-runtime's struct in v. It looks inside a type
// that embeds a controller, as one does to override NeedLeaderElection.
func controllerStruct(v reflect.Value) reflect.Value {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	if v.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	if v.Type().PkgPath() == controllerPackage {
		return v
	}
	for i := range v.NumField() {
		if v.Type().Field(i).Anonymous && hasControllerMethods(v.Field(i)) {
			return controllerStruct(v.Field(i))
		}
	}
	return reflect.Value{}
}

// field returns the named field, or the zero Value if there is none to set.
func (c addedController) field(name string) reflect.Value {
	if !c.fields.IsValid() {
		return reflect.Value{}
	}
	f := c.fields.FieldByName(name)
	if !f.CanSet() {
		return reflect.Value{}
	}
	return f
}

// readField copies the named field into *into, and reports whether there is such
// a field with that type.
func readField[T any](c addedController, name string, into *T) bool {
	f := c.field(name)
	if !f.IsValid() || f.Type() != reflect.TypeFor[T]() {
		return false
	}
	reflect.ValueOf(into).Elem().Set(f)
	return true
}

// name returns the controller's name, or else that of its Go type.
func (c addedController) name() string {
	var name string
	if readField(c, "Name", &name) {
		return name
	}
	return fmt.Sprintf("%T", c.runnable)
}

// throttledReconciler is what Controller and Reconciler return, for any request type.
type throttledReconciler interface{ isThrottledReconciler() }

func (*reconciler[R]) isThrottledReconciler() {}

func (c addedController) isThrottled() bool {
	do := c.field("Do")
	if !do.IsValid() {
		return false
	}
	_, throttled := do.Interface().(throttledReconciler)
	return throttled
}

// throttle passes the controller's reconciler, queue and workers through
// [Controller]. If it cannot, it changes nothing and says why.
func (c addedController) throttle(t *throttle.Throttle, opts []Option[reconcile.Request]) error {
	if !c.fields.IsValid() {
		return errors.New("it is not a controller that controller-runtime built")
	}
	_, takesRequests := c.runnable.(reconcile.Reconciler)
	if !takesRequests {
		return errors.New("its request type is not reconcile.Request")
	}
	// The defaults have been applied by now, so NewQueue already builds the kind of
	// queue that the controller's options or the manager's asked for.
	var o controller.Options
	var r reconcile.Reconciler
	known := readField(c, "Do", &r) &&
		readField(c, "NewQueue", &o.NewQueue) &&
		readField(c, "MaxConcurrentReconciles", &o.MaxConcurrentReconciles)
	if !known {
		return errors.New("its fields are not those of a supported version of controller-runtime")
	}
	o, r = Controller(t, c.name(), o, r, opts...)
	c.field("Do").Set(reflect.ValueOf(r))
	c.field("NewQueue").Set(reflect.ValueOf(o.NewQueue))
	c.field("MaxConcurrentReconciles").SetInt(int64(o.MaxConcurrentReconciles))
	return nil
}
