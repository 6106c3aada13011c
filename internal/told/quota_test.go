package told

import (
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestQuotaSpreadsItsReserveAndCountsCallsInFlight(t *testing.T) {
	var q Quota
	epoch := time.Now()
	q.Take(epoch)
	first, second := q.Send(), q.Send()
	q.Send()
	q.Observe(epoch, second, Allowance{Limit: 100, Remaining: 10, Reset: 50 * time.Second})
	q.Observe(epoch, first, Allowance{Limit: 100, Remaining: 99, Reset: 50 * time.Second})
	if wait := q.ReadyAt().Sub(epoch); wait != 5*time.Second {
		t.Errorf("with nine left, the wait is %v", wait)
	}
}
