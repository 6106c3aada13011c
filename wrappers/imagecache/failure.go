package imagecache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
)

// kind says what follows from a failure.
type kind uint8

const (
	// unknown is any other error. It may be due to the secret, so it is not shared.
	unknown kind = iota
	// outage is a registry that throttles or is down, for every secret alike.
	outage
	// denied is the registry's own "unauthorized" or "not found".
	denied
	// aborted is not the registry's doing: a cancelled caller, a panic, or Close.
	aborted
)

// failure is an error, with what the cache has made of it.
type failure struct {
	err       error
	kind      kind
	refusedBy string // the upstream that a key has to wait for, if any
	lasting   bool   // whether it is worth remembering
	at        time.Time
}

// maskable reports whether a stale value may be served instead.
func (f *failure) maskable() bool { return f.kind == outage || f.kind == unknown }

func newFailure(err error, sig breaker.Signal, refusedBy string, q query) *failure {
	text := fmt.Sprint(err) // survives a nil pointer
	interrupted := isContextError(err, text)
	f := &failure{
		err: conceal(err, q.secret), refusedBy: refusedBy, at: time.Now(),
		// The breaker says when to try again after a refusal. Remembering one as
		// well would answer its probe from memory.
		lasting: !interrupted && refusedBy == "" && !sig.Local,
	}
	if sig.Throttled && !sig.Mixed { // some throttle with "403 Forbidden"
		f.kind = outage
		return f
	}
	f.kind = cmp.Or(statusKind(err), readKind(text, q.image))
	if sig.Throttled || refusedBy != "" || interrupted || errors.As(err, new(*net.OpError)) {
		f.kind = cmp.Or(f.kind, outage)
	}
	return f
}

// statusKind reads the status of a typed error, whose text need not repeat it.
func statusKind(err error) kind {
	var status int
	if e := interface{ StatusCode() int }(nil); errors.As(err, &e) {
		status = e.StatusCode()
	} else if e := interface{ HTTPStatusCode() int }(nil); errors.As(err, &e) {
		status = e.HTTPStatusCode()
	}
	return matchKind([]string{strconv.Itoa(status)})
}

// isContextError also knows one that was flattened with %v.
func isContextError(err error, text string) bool {
	for _, target := range []error{context.Canceled, context.DeadlineExceeded} {
		if errors.Is(err, target) || strings.Contains(text, target.Error()) {
			return true
		}
	}
	return false
}

// minSecretBytes keeps an empty secret, such as "{}", from matching by chance.
const minSecretBytes = 5

// conceal takes a pull secret out of the message of an error that repeats it.
func conceal(err error, secret []byte) error {
	plain := strings.TrimSpace(string(secret))
	if len(plain) < minSecretBytes {
		return err
	}
	const mark = "[pull secret]"
	quoted, text := strconv.Quote(plain), fmt.Sprint(err)
	safe := strings.ReplaceAll(strings.ReplaceAll(text, plain, mark), quoted[1:len(quoted)-1], mark)
	if safe == text {
		return err
	}
	return &concealedError{safe, err}
}

type concealedError struct {
	text  string
	cause error
}

func (e *concealedError) Error() string { return e.text }
func (e *concealedError) Unwrap() error { return e.cause }
