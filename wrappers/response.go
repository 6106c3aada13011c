package wrappers

import (
	"net/http"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/internal/httplimit"
	"github.com/reconcilethrottle/reconcile-throttle/internal/told"
)

// read returns what a response says about its upstream's limit.
func read(resp *http.Response) engine.Answer {
	reading := httplimit.Read(resp, time.Now())
	answer := engine.Answer{Reached: true, Throttled: reading.Refused, RetryAfter: reading.RetryAfter}
	if !reading.Refused && len(reading.Quotas) > 0 && reading.Quotas[0].Reset > 0 {
		tightest := reading.Quotas[0]
		answer.Allowance = &told.Allowance{Limit: tightest.Limit, Remaining: tightest.Remaining, Reset: tightest.Reset}
	}
	return answer
}
