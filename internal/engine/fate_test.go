package engine

import (
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
)

func TestFate(t *testing.T) {
	const none = -1
	var (
		soon, late = time.Unix(1, 0), time.Unix(2, 0)

		succeeded = result{}
		broke     = result{failed: true}
		throttled = result{failed: true, Signal: breaker.Signal{Throttled: true}}
		mixed     = result{failed: true, Signal: breaker.Signal{Throttled: true, Mixed: true}}
	)
	terminal := func(r result) result {
		r.terminal = true
		return r
	}
	for name, c := range map[string]struct {
		refusals       []refusal
		result         result
		wait           int // an index of refusals
		retry, handled bool
	}{
		"success is the caller's business":      {nil, succeeded, none, false, false},
		"so is an ordinary error":               {nil, broke, none, false, false},
		"a refusal that is returned is a wait":  {[]refusal{{}}, throttled, 0, true, true},
		"so is one that is swallowed":           {[]refusal{{}}, succeeded, 0, true, true},
		"so is one that no guard saw":           {[]refusal{{kind: unguarded}}, throttled, 0, true, true},
		"the caller retries another error":      {[]refusal{{}}, broke, 0, false, false},
		"and one that is only partly a refusal": {[]refusal{{}}, mixed, 0, false, false},

		"an optional call brings nothing back": {[]refusal{{optional: true}}, succeeded, none, false, false},
		"nor does it lengthen a wait":          {[]refusal{{optional: true, until: late}, {until: soon}}, succeeded, 1, true, true},

		"the caller may give up over an answer":    {[]refusal{{}}, terminal(throttled), none, false, false},
		"but not over a call that was held back":   {[]refusal{{kind: heldBack}}, terminal(throttled), 0, true, true},
		"nor over another caller's, in the cache":  {[]refusal{{kind: secondhand}}, terminal(throttled), 0, true, true},
		"even if its error hides the cause":        {[]refusal{{kind: heldBack}}, terminal(broke), 0, true, false},
		"unless the call held back was optional":   {[]refusal{{kind: heldBack, optional: true}, {}}, terminal(throttled), none, false, false},
		"one call held back among answers will do": {[]refusal{{kind: heldBack}, {until: late}}, terminal(throttled), 1, true, true},

		"the longest wait wins":            {[]refusal{{until: soon}, {until: late}, {until: soon}}, throttled, 1, true, true},
		"a sure refusal beats an orphan":   {[]refusal{{owner: maybeMine, until: late}, {until: soon}}, throttled, 1, true, true},
		"in either order":                  {[]refusal{{owner: claimed, until: soon}, {owner: maybeMine, until: late}}, throttled, 0, true, true},
		"an orphan is worth a spare run":   {[]refusal{{owner: maybeMine}}, succeeded, 0, true, true},
		"an orphan does not hide an error": {[]refusal{{owner: maybeMine}}, throttled, 0, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			v := fate(c.refusals, c.result)
			if v.retry != c.retry || v.handled != c.handled {
				t.Errorf("retry %t and handled %t, want %t and %t", v.retry, v.handled, c.retry, c.handled)
			}
			if (v.wait == nil) != (c.wait == none) || v.wait != nil && *v.wait != c.refusals[c.wait] {
				t.Errorf("waits for %+v, want refusal %d", v.wait, c.wait)
			}
		})
	}
}
