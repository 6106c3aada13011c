package breaker

import (
	"strconv"
	"time"
)

// Signal is what an error says about an upstream.
type Signal struct {
	// Throttled reports that the call was turned down for being one too many.
	Throttled bool
	// RetryAfter is the wait that the upstream asked for, unclamped, or zero.
	RetryAfter time.Duration
	// Local reports that all of the throttling is this library's own
	// [RefusedError]: nothing was sent, so it must not feed a breaker.
	Local bool
	// Kubernetes reports that all of the throttling is a Kubernetes API server's own
	// answer. It is false for a refusal that the server relays, such as a webhook's.
	Kubernetes bool
	// Mixed reports that a throttled error is a join or an aggregate that also
	// holds an ordinary failure, which the caller still has to handle.
	Mixed bool
}

// RefusedError reports a call that was held back instead of being sent. Its
// text is constant for each upstream, so writing it to an object's status
// triggers no further reconcile. [Classify] knows it even when flattened.
type RefusedError struct {
	Upstream string
}

const refusedPrefix = "held back to respect the rate limit of upstream "

func (e *RefusedError) Error() string {
	return refusedPrefix + strconv.Quote(e.Upstream)
}

// RetryableError tells aws-sdk-go-v2 not to send the call again. The throttle
// runs the work again when it is time.
func (*RefusedError) RetryableError() bool { return false }

// NonRetriable tells the Azure SDK the same. client-go and go-containerregistry
// need no telling, as they retry only errors that claim to be temporary or that
// come from a broken connection.
func (*RefusedError) NonRetriable() {}
