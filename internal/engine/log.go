package engine

import (
	"math"
	"regexp"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
)

// lasting is how long a key is refused, or is told to wait, before the refusal is logged.
const lasting = time.Minute

var stateMessages = map[status.State]string{
	status.Open:    "Upstream is refusing requests, so only probes are sent",
	status.Limited: "Upstream is rate limited, so its keys are paced",
	status.Healthy: "Upstream is no longer rate limited",
}

// announce tells the log, the user's callback and the other replicas of a change.
func (h *host) announce(now time.Time) {
	if at := h.News().At; !at.Equal(h.news) {
		h.news = at
		for _, ch := range h.e.watchers {
			select {
			case ch <- struct{}{}:
			default:
			}
		}
	}
	state := h.State(now)
	if state == h.state {
		return
	}
	h.state, h.since = state, now
	if state == status.Healthy {
		h.loggedText = ""
	}
	s := h.status(now)
	h.e.info(stateMessages[state], "upstream", h.name, "state", string(state), "qps", math.Round(s.QPS*1e4)/1e4, "quotaSpent", h.QuotaSpent(now))
	if h.e.onChange != nil {
		h.e.changes.send(h.e, func() { h.e.onChange(s) })
	}
}

// mayLog bounds the lines about single keys and tenants, of which there can be any number.
func (h *host) mayLog(now time.Time) bool {
	const burst = 20
	if h.logLimit == nil {
		h.logLimit = rate.NewLimiter(rate.Every(time.Minute), burst)
	}
	return h.logLimit.AllowN(now, 1)
}

func (h *host) logTenant(now time.Time, tenant, text string) {
	if h.mayLog(now) {
		h.e.info("A tenant is refused while others are served, and backs off alone", "upstream", h.name, "tenant", names.Clean(tenant), "refusal", h.newText(text))
	}
}

// logLasting writes one line for a refusal that lasts, since no error line does, and its text may
// say how to end it. That is one line for the upstream, and one for each key that backs off alone.
func (c *controller) logLasting(now time.Time, h *host, k *entry, text string) {
	past := k.history
	if past.logged || now.Sub(past.first)+past.retryAfter < lasting || !past.alone && h.loggedText != "" || !h.mayLog(now) {
		return
	}
	past.logged = true
	message, text := "A key has been refused for a long time, or was told to wait long", h.newText(text)
	if past.alone {
		message = "A key is refused again and again, and backs off alone"
	}
	c.e.later(func() {
		c.e.Log.Info(message, "controller", c.name, "key", names.Clean(k.id.String()), "upstream", h.name, "refusal", text)
	})
}

var (
	userinfo = regexp.MustCompile(`://[^/\s]*@`)
	// The query of a request's URL may hold a signature. That of a link in a message is needed to follow it.
	requestQuery = regexp.MustCompile(`(?i)(\b(?:get|head|put|post|patch|delete) "?https?://[^\s"?]*)\?[^\s"]*`)
)

// newText returns a refusal's text as it may be logged, unless it has just been.
func (h *host) newText(text string) string {
	const longest = 2048
	text = strings.ToValidUTF8(text[:min(len(text), longest)], "")
	text = requestQuery.ReplaceAllString(userinfo.ReplaceAllString(text, "://***@"), "$1?***")
	if text == h.loggedText {
		return "as before"
	}
	h.loggedText = text
	return text
}
