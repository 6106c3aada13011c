package engine

import "context"

// A link is a context that carries the current attempt and guarded call.
type link struct {
	context.Context
	attempt  *Attempt // which may have ended; nil outside a reconcile
	call     *Call    // the guard around the work, if any
	optional bool
}

type linkKey struct{}

// Value implements [context.Context].
func (l *link) Value(key any) any {
	if key == (linkKey{}) {
		return l
	}
	return l.Context.Value(key)
}

func linkOf(ctx context.Context) link {
	if l, ok := ctx.Value(linkKey{}).(*link); ok {
		return *l
	}
	return link{}
}

// Optional marks the calls made with the result as ones that the caller can do without. They are work
// of their own, and no part of a guarded call around them.
func Optional(ctx context.Context) context.Context {
	return &link{Context: ctx, attempt: linkOf(ctx).attempt, optional: true}
}
