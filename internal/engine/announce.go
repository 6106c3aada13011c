package engine

import (
	"math"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
)

var stateMessages = map[status.State]string{
	status.Open:    "Upstream is refusing requests, so only probes are sent",
	status.Limited: "Upstream is rate limited, so its keys are paced",
	status.Healthy: "Upstream is no longer rate limited",
}

// observedMessages replace stateMessages with Options.Observe, when nothing is held.
var observedMessages = map[status.State]string{
	status.Open:    "Upstream is refusing requests, so only probes would be sent",
	status.Limited: "Upstream is rate limited, so its keys would be paced",
	status.Healthy: "Upstream is no longer rate limited",
}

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
	state := h.State(now)
	if state == h.report.State {
		return
	}
	if h.report.State == status.Healthy {
		h.limited = now
	}
	h.report.State, h.report.Since = state, now
	if state == status.Healthy {
		h.loggedText = ""
	}
	s, messages := h.status(now), stateMessages
	if h.e.Settings().Observe {
		messages = observedMessages
	}
	h.e.info(messages[state], "upstream", h.name, "state", string(state), "qps", math.Round(s.QPS*1e4)/1e4, "quotaSpent", s.QuotaSpent)
	if h.e.onChange != nil {
		h.e.callBack(&h.e.changes, func() { h.e.onChange(s) })
	}
}
