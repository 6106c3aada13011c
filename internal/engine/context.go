package engine

import "context"

// A link is a context that carries the current attempt and guarded call.
type link struct {
	context.Context
	attempt  *Attempt // which may have ended; nil outside a reconcile
	call     *Call    // the guard around the work, if any
	optional bool
	apart    bool // whether the work has been marked as optional since that guard, and so is no part of its call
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

// running returns the link's attempt if that is one of the engine's and has not ended, and otherwise nil.
func (l *link) running(e *Engine) *Attempt {
	if a := l.attempt; a != nil && a.c.e == e && a.state == running {
		return a
	}
	return nil
}

// Optional marks the calls made with the result as ones that the caller can do without. They are work
// of their own, and no part of a guarded call around them.
func Optional(ctx context.Context) context.Context {
	in := linkOf(ctx)
	return &link{Context: ctx, attempt: in.attempt, call: in.call, optional: true, apart: true}
}
