package engine

import (
	"strconv"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
)

// announce wakes the Lease's writer if there is something new to share. If the upstream's state has
// changed, it logs that and calls OnStateChange.
func (h *host) announce(now time.Time) {
	if at := h.News().At; !at.Equal(h.news) {
		h.news = at
		for _, ch := range h.e.watchers {
			if len(ch) == 0 {
				ch <- struct{}{}
			}
		}
	}
	h.logSummary(now)
	state := h.State(now)
	if state == h.report.State {
		return
	}
	h.report.State, h.report.Since = state, now
	s := h.status(now)
	h.logState(s)
	if h.e.onChange != nil {
		h.e.callBack(&h.e.changes, func() { h.e.onChange(s) })
	}
}

func (h *host) status(now time.Time) status.Upstream {
	s := h.report
	h.Describe(now, &s)
	if s.ServedQPS > 0 {
		s.SuggestedFlag = "--throttle-upstream=" + h.name + ":qps=" + strconv.FormatFloat(s.ServedQPS, 'f', -1, 64)
	}
	return s
}
