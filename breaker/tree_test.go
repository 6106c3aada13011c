package breaker

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
)

type (
	// listError has the shape of docker's errcode.Errors.
	listError []error
	// causeError hides its cause from its message and from errors.Unwrap.
	causeError struct{ cause error }
	// linkError prints its members, so on a cycle it overflows the stack.
	linkError struct{ members []error }
	// embeddingError panics in Error if it is empty.
	embeddingError struct{ error }
)

func (listError) Error() string      { return "errors" }
func (causeError) Error() string     { return "failed" }
func (e causeError) Cause() error    { return e.cause }
func (e *linkError) Error() string   { return errors.Join(e.members...).Error() }
func (e *linkError) Unwrap() []error { return e.members }

func aggregateOf(errs ...error) error { return utilerrors.NewAggregate(errs) }

func TestClassifyTree(t *testing.T) {
	plain, halfOpen := errors.New("disk full"), errors.New(halfOpenText)
	typed, worded := statusMethodError{status: 429}, errors.New("HTTP 429")
	outOfRetries := fmt.Errorf("failed to get rate limit token, %w", errors.New("retry quota exceeded, 3 available, 5 requested"))
	throttled, mixed := Signal{Throttled: true}, Signal{Throttled: true, Mixed: true}

	checkSignals(t, Classifier{}, []signalCase{
		{"a join of failures", errors.Join(plain, plain), Signal{}},
		{"a join of refusals", errors.Join(typed, worded), throttled},
		{"the AWS SDK out of retries", fmt.Errorf("operation error SQS: ListQueues, %w", errors.Join(typed, outOfRetries)), throttled},
		{"the same after an ordinary failure", errors.Join(plain, outOfRetries), Signal{}},
		{"the same for another call", errors.Join(typed, errors.Join(plain, outOfRetries)), mixed},
		{"a join of both", errors.Join(plain, typed), mixed},
		{"an aggregate of both, wrapped", fmt.Errorf("sync: %w", aggregateOf(worded, plain)), mixed},
		{"an aggregate of one", aggregateOf(typed), throttled},
		{"an aggregate that prints its twins once", aggregateOf(worded, worded), throttled},
		{"docker's list", listError{plain, nil, typed}, mixed},
		{"a hidden cause", causeError{worded}, throttled},
		{"a mixed join inside a clean one", errors.Join(typed, errors.Join(plain, typed)), mixed},
		{"a sentinel and its cause", fmt.Errorf("%w: %w", plain, typed), throttled},
		{"a sentinel, a step and a cause", fmt.Errorf("%w: pulling: %w", plain, worded), throttled},
		{"two failures in one format", fmt.Errorf("%w; cleaning up: %w", typed, plain), mixed},
		{"a phrase split over two errors", fmt.Errorf("get: %w: 429", errors.New("bad status")), throttled},
		{"a cause in quotes", fmt.Errorf(`step "%w"`, worded), throttled},
		{"an eviction is an ordinary failure", errors.Join(apierrors.NewTooManyRequests("Cannot evict pod", 9), typed), mixed},
		{"a verdict holds under nested aggregates", aggregateOf(aggregateOf(halfOpen, plain), plain), Signal{}},
		{"a name in a wrapper", fmt.Errorf("toomanyrequests: %w", errors.Join(plain, plain)), Signal{}},
		{"the longest hint", errors.Join(errors.New("HTTP 429, retry in 9s"), apierrors.NewTooManyRequests("no", 2)),
			Signal{Throttled: true, RetryAfter: 9 * time.Second}},
		{"a hint in a wrapper", fmt.Errorf("%w (retry after 3s)", typed), Signal{Throttled: true, RetryAfter: 3 * time.Second}},
		{"an ordinary member's hint", errors.Join(errors.New("down, retry in 1h"), typed), mixed},
		{"a nil pointer", (*apierrors.StatusError)(nil), Signal{}},
		{"a nil refusal", (*RefusedError)(nil), Signal{}},
		{"a nil pointer in a join", errors.Join((*linkError)(nil), typed), mixed},
		{"a message that panics", embeddingError{}, Signal{}},
	})
}

// Without the bounds, these overflow the stack or never end.
func TestClassifyIsBounded(t *testing.T) {
	plain, typed := errors.New("disk full"), statusMethodError{status: 429}
	throttled, mixed := Signal{Throttled: true}, Signal{Throttled: true, Mixed: true}
	huge := func(s string) string { return strings.Repeat(s, 10<<20/len(s)) }

	cycle := &linkError{}
	cycle.members = []error{cycle, cycle, cycle}
	listCycle := make(listError, 1000)
	for i := range listCycle {
		listCycle[i] = listCycle
	}
	var deep, doubling error = errors.New("HTTP 429"), typed
	for range 5000 {
		deep = &linkError{[]error{deep}}
	}
	for range 100 {
		doubling = &linkError{[]error{doubling, doubling}}
	}
	wide := []error{typed}
	for i := range 100_000 {
		wide = append(wide, fmt.Errorf("object %d: %w", i, plain))
	}

	checkSignals(t, Classifier{}, []signalCase{
		{"a cycle", cycle, Signal{}},
		{"a refusal before a cycle", errors.Join(typed, cycle), mixed},
		{"a cycle of slices", listCycle, Signal{}},
		{"a deep chain", deep, throttled},
		{"a tree that doubles", doubling, mixed},
		{"a wide aggregate", aggregateOf(wide...), mixed},
		{"a status before a huge body", errors.New("HTTP 429: " + huge("x ")), throttled},
		{"a cause after a huge body", errors.New(huge("x") + ": toomanyrequests"), throttled},
		{"a cause after a huge value", fmt.Errorf("value %q: HTTP 429", huge("x ")), throttled},
		{"the end of a huge value", fmt.Errorf("value %q is too long", huge("x ")+"HTTP 429"), Signal{}},
		{"many huge members", errors.Join(slices.Repeat([]error{errors.New(huge("x "))}, 1000)...), Signal{}},
		{"near misses", errors.New(huge("number of requests exceeded quota exceeded ")), Signal{}},
		{"open quotes", errors.New(huge(" 'a `")), Signal{}},
		{"backslashes", errors.New(huge(`\`) + `"`), Signal{}},
	})
}
