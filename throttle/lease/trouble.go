package lease

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"
)

// requestTimeout bounds each call to the API server, and so the wait in New.
const requestTimeout = 5 * time.Second

// retries is the backoff after a failed request. It doubles up to a minute, jitter included. Each loop takes a copy.
var retries = wait.Backoff{Duration: time.Second / 2, Factor: 2, Jitter: 1, Cap: time.Minute / 2, Steps: math.MaxInt}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

const (
	cannotRead  = "Cannot read the Lease, so this replica carries on alone"
	cannotWrite = "Cannot write the Lease, so other replicas will not hear of this one's refusals"
	unusable    = "Ignoring the state in the Lease"
)

// troubles logs what goes wrong when it begins, and not again until it has ended.
type troubles struct {
	log     logr.Logger
	ongoing sync.Map // of messages
}

func (t *troubles) begin(message string, cause error) {
	if _, down := t.ongoing.Load(cannotRead); down && message == cannotWrite {
		return // a write begins with a read, so this is the same trouble
	}
	if _, logged := t.ongoing.LoadOrStore(message, true); !logged {
		t.log.Info(message, "cause", cause.Error())
	}
}

// end reports whether the trouble had begun.
func (t *troubles) end(message string) bool {
	_, began := t.ongoing.LoadAndDelete(message)
	return began
}
