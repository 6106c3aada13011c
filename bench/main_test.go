package bench

import (
	"errors"
	"testing"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	goleak.VerifyTestMain(m)
}

// errRefused is how a registry's client reports a 429. It has dropped the headers, and so any Retry-After.
var errRefused = errors.New("failed to obtain root manifest: toomanyrequests")

func must[T any](v T, err error) T {
	sim.Check(err)
	return v
}
