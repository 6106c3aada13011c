// Package httplimit reads what an HTTP response says about a rate limit: whether
// the request was refused, how long to wait, and which quotas are announced. It is
// the one parser behind wrappers.Transport and breaker.Classify, and keeps no state.
//
// Of a body, only the fields that hold the service's own code and message are
// read. Services repeat their callers' input inside messages, so a message counts
// only by the fixed words at its start or end. The one exception is a 503, which
// does not complain about input.
package httplimit
