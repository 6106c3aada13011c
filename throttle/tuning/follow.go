package tuning

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
)

// A follower is a Tuner that has started.
type follower struct {
	*Tuner
	client corev1client.CoreV1Interface
	log    logr.Logger
	blind  atomic.Bool // whether it has logged that it cannot read the ConfigMap

	// lastReset is the annotation as it was last seen. It outlasts the ConfigMap, so that one which
	// is deleted and made again does not repeat its reset.
	lastReset string
}

func (f *follower) run(ctx context.Context) error {
	informer := cache.NewSharedInformer(f.listWatch(), &corev1.ConfigMap{}, 0)
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(object any, atStart bool) { f.added(ctx, object.(*corev1.ConfigMap), atStart) },
		UpdateFunc: func(before, after any) {
			f.updated(ctx, before.(*corev1.ConfigMap), after.(*corev1.ConfigMap))
		},
		DeleteFunc: func(any) { f.deleted() },
	})
	if err := errors.Join(err, informer.SetWatchErrorHandlerWithContext(f.cannotRead)); err != nil {
		return err
	}
	informer.RunWithContext(logr.NewContext(ctx, f.log))
	return nil
}

// listWatch selects by name, which also lets RBAC grant that name alone.
func (f *follower) listWatch() *cache.ListWatch {
	byName := fields.OneTermEqualSelector(metav1.ObjectNameField, f.opts.Name)
	lw := cache.NewListWatchFromClient(f.client.RESTClient(), "configmaps", f.opts.Namespace, byName)
	startWatch := lw.WatchFuncWithContext
	lw.WatchFuncWithContext = func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
		w, err := startWatch(ctx, o)
		if err == nil && f.blind.Swap(false) {
			f.log.Info("Following the throttle's ConfigMap again")
		}
		return w, err
	}
	return lw
}

func (f *follower) cannotRead(ctx context.Context, _ *cache.Reflector, err error) {
	// An expired version only means that the informer lists again.
	if ctx.Err() != nil || apierrors.IsResourceExpired(err) {
		return
	}
	if !f.blind.Swap(true) {
		f.log.Info("Cannot follow the throttle's ConfigMap, so the settings stay as they are", "cause", err.Error())
	}
}
