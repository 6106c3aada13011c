package engine

import (
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/internal/redact"
	"github.com/reconcilethrottle/reconcile-throttle/internal/status"
)

const (
	// longRefusal is how long a key is refused, or is told to wait, before the refusal is logged.
	longRefusal = time.Minute

	// The summary of an upstream's refusals is first logged this long after they begin. The gap then grows eightfold.
	firstSummary, longestSummaryGap = time.Minute, 7 * 24 * time.Hour
	leastSummarised                 = 10 // refusals
	// calm is the time with no refusal after which the next is news again.
	calm = 24 * time.Hour
)

// hostLogs keeps the lines about one upstream few.
type hostLogs struct {
	singles *rate.Limiter // of the lines about single keys and tenants, of which there can be any number
	text    string        // of the last refusal that was logged

	summaryAt  time.Time // when the next is due; zero before the first refusal
	summaryGap time.Duration
	summarised uint64 // refusals at the last
	refusals   uint64 // when they last grew...
	refusedAt  time.Time
}

func newHostLogs() hostLogs { return hostLogs{singles: rate.NewLimiter(rate.Every(time.Minute), 20)} }

// info logs a line once the lock is released.
func (e *Engine) info(message string, fields ...any) {
	if e.Settings().Observe {
		fields = append(fields, "observe", "nothing is held")
	}
	e.later(func() { e.Log.Info(message, fields...) })
}

var stateMessages = map[status.State]string{
	status.Open:    "Upstream is refusing requests, so only probes are sent",
	status.Limited: "Upstream is rate limited, or is serving again after refusing, so its keys are paced",
	status.Healthy: "Upstream is no longer rate limited",
}

// observedMessages replace stateMessages with Options.Observe, when nothing is held.
var observedMessages = map[status.State]string{
	status.Open:    "Upstream is refusing requests, so only probes would be sent",
	status.Limited: "Upstream is refusing some requests, so its keys might be paced",
	status.Healthy: "Upstream is no longer rate limited",
}

func (h *host) logState(s status.Upstream) {
	messages := stateMessages
	if h.e.Settings().Observe {
		messages = observedMessages
	}
	fields := []any{"upstream", h.name, "state", string(s.State), "quotaSpent", s.QuotaSpent}
	if s.QPS > 0 {
		fields = append(fields, "qps", s.QPS)
	}
	if s.State == status.Healthy {
		h.logs.text = ""
	}
	h.e.info(messages[s.State], fields...)
}

// logSummary says now and then how much an upstream refuses, and how to set its limit.
func (h *host) logSummary(now time.Time) {
	l, refusals := &h.logs, h.Refusals()
	if refusals == l.summarised {
		return
	}
	if refusals != l.refusals {
		if now.Sub(l.refusedAt) > calm {
			l.summaryGap, l.summaryAt = firstSummary, now.Add(firstSummary)
		}
		l.refusals, l.refusedAt = refusals, now
	}
	if now.Before(l.summaryAt) || refusals-l.summarised < leastSummarised {
		return
	}
	l.summarised, l.summaryGap = refusals, min(8*l.summaryGap, longestSummaryGap)
	l.summaryAt = now.Add(l.summaryGap)
	s := h.status(now)
	message, fields := "Upstream has refused requests", []any{"upstream", h.name, "calls", s.Calls, "refusedShare", s.RefusedShare}
	if s.ServedQPS > 0 {
		message += ". If that is a rate limit, this flag sets it"
		fields = append(fields, "servedQPS", s.ServedQPS, "suggestedFlag", s.SuggestedFlag)
	}
	h.e.info(message, fields...)
}

func (h *host) logTenant(now time.Time, tenant, text string) {
	if h.logs.singles.AllowN(now, 1) {
		h.e.info("A tenant is refused while others are served, and backs off alone", "upstream", h.name, "tenant", names.Clean(tenant), "refusal", h.newText(text))
	}
}

// logLongRefusal logs a refusal that has gone on for a long time. Refusals are not logged as errors, and
// the text may say how to end them. It logs once for the upstream, and once for each key that backs off alone.
func (h *host) logLongRefusal(now time.Time, a *Attempt, text string) {
	alone := a.history.Alone()
	switch {
	case a.logged, a.history.RefusedFor() < longRefusal:
		return
	case !alone && h.logs.text != "":
		return
	case !h.logs.singles.AllowN(now, 1):
		return
	}
	a.logged = true
	message, name, id, text := "A key has been refused for a long time, or was told to wait long", a.c.name, a.wait.id, h.newText(text)
	if alone {
		message = "A key is refused again and again, and backs off alone"
	}
	h.e.later(func() {
		h.e.Log.Info(message, "controller", name, "key", names.Clean(id.String()), "upstream", h.name, "refusal", text)
	})
}

// newText returns a refusal's text without credentials, or "as before" if that was the last text logged.
func (h *host) newText(text string) string {
	const longest = 2048
	text = redact.Text(text)
	if text = strings.ToValidUTF8(text[:min(len(text), longest)], ""); text == h.logs.text {
		return "as before"
	}
	h.logs.text = text
	return text
}
