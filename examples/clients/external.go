package clients

import (
	"context"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// External manages the outside resource that an object of type T stands for. It is a
// short form of Crossplane's ExternalClient, whose reconciler writes each error to a
// condition and returns nil, so that no wrapper around the reconciler sees a 429.
type External[T any] interface {
	Observe(ctx context.Context, object T) (exists bool, err error)
	Create(ctx context.Context, object T) error
}

// NoteErrors reports the errors of inner to the throttle of the reconcile that calls
// it, and returns them unchanged. Treat Connect, Update and Delete in the same way.
//
// With Crossplane, also take its ratelimiter.NewReconciler off the reconciler.
func NoteErrors[T any](inner External[T]) External[T] { return noting[T]{inner} }

type noting[T any] struct{ inner External[T] }

func (n noting[T]) Observe(ctx context.Context, object T) (bool, error) {
	exists, err := n.inner.Observe(ctx, object)
	throttle.Note(ctx, err)
	return exists, err
}

func (n noting[T]) Create(ctx context.Context, object T) error {
	err := n.inner.Create(ctx, object)
	throttle.Note(ctx, err)
	return err
}
