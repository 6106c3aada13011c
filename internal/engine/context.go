package engine

import "context"

// scopeKey finds the innermost of this package's contexts.
type scopeKey struct{}

// Value implements [context.Context].
func (a *Attempt) Value(key any) any { return scopeValue(a, a.Context, key) }

// Value implements [context.Context].
func (c *Call) Value(key any) any { return scopeValue(c, c.Context, key) }

// Value implements [context.Context].
func (l *link) Value(key any) any { return scopeValue(l, l.Context, key) }

func scopeValue(self, parent context.Context, key any) any {
	if key == (scopeKey{}) {
		return self
	}
	return parent.Value(key)
}

// link is a context that belongs to an attempt which has another, or with no attempt, one
// whose calls are optional.
type link struct {
	context.Context
	attempt *Attempt
}

// Optional marks the calls made with the result as ones that the caller can do without.
func Optional(ctx context.Context) context.Context { return &link{Context: ctx} }

// scope is what a context is inside.
type scope struct {
	attempt  *Attempt // which may have ended
	call     *Call    // the innermost guard within that attempt
	optional bool
}

// scopeOf returns what ctx is inside, of the given engine or else of any.
func scopeOf(ctx context.Context, e *Engine) (s scope) {
	for {
		var a *Attempt
		var c *Call
		switch found := ctx.Value(scopeKey{}).(type) {
		case *Attempt:
			a, ctx = found, found.Context
		case *Call:
			a, c, ctx = found.attempt, found, found.Context
		case *link:
			a, ctx = found.attempt, found.Context
			s.optional = s.optional || a == nil
		default:
			return s
		}
		if a != nil && (e == nil || a.e == e) {
			return scope{attempt: a, call: c, optional: s.optional || c != nil && c.optional}
		}
	}
}
