package engine

import (
	"regexp"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
)

// longRefusal is how long a key is refused, or is told to wait, before the refusal is logged.
const longRefusal = time.Minute

// newLogLimit bounds an upstream's lines about single keys and tenants, of which there can be any number.
func newLogLimit() *rate.Limiter { return rate.NewLimiter(rate.Every(time.Minute), 20) }

// info logs a line once the lock is released.
func (e *Engine) info(message string, fields ...any) {
	if e.Settings().Observe {
		fields = append(fields, "observe", "nothing is held, and rates are estimates")
	}
	e.later(func() { e.Log.Info(message, fields...) })
}

func (h *host) logTenant(now time.Time, tenant, text string) {
	if h.logLimit.AllowN(now, 1) {
		h.e.info("A tenant is refused while others are served, and backs off alone", "upstream", h.name, "tenant", names.Clean(tenant), "refusal", h.newText(text))
	}
}

// logLongRefusal logs a refusal that has gone on for a long time. Refusals are not logged as errors, and
// the text may say how to end them. It logs once for the upstream, and once for each key that backs off alone.
func (h *host) logLongRefusal(now time.Time, a *Attempt, text string) {
	past := &a.past
	if past.logged || now.Sub(past.first)+past.retryAfter < longRefusal || !past.Alone && h.loggedText != "" || !h.logLimit.AllowN(now, 1) {
		return
	}
	past.logged = true
	message, name, id, text := "A key has been refused for a long time, or was told to wait long", a.c.name, a.id, h.newText(text)
	if past.Alone {
		message = "A key is refused again and again, and backs off alone"
	}
	h.e.later(func() {
		h.e.Log.Info(message, "controller", name, "key", names.Clean(id.String()), "upstream", h.name, "refusal", text)
	})
}

var (
	userinfo = regexp.MustCompile(`://[^/\s]*@`)
	// The query of a request's URL may hold a signature. That of a link in a message is needed to follow it.
	requestQuery = regexp.MustCompile(`(?i)(\b(?:get|head|put|post|patch|delete) "?https?://[^\s"?]*)\?[^\s"]*`)
)

// newText returns a refusal's text without credentials, or "as before" if that was the last text logged.
func (h *host) newText(text string) string {
	const longest = 2048
	text = requestQuery.ReplaceAllString(userinfo.ReplaceAllString(text, "://***@"), "$1?***")
	if text = strings.ToValidUTF8(text[:min(len(text), longest)], ""); text == h.loggedText {
		return "as before"
	}
	h.loggedText = text
	return text
}
