// Package httplimit reads what an HTTP response says about a rate limit. It is
// the one parser behind wrappers.Transport and breaker.Classify, and it keeps no
// state.
//
// A response answers three separate questions.
//
// Was the request refused for being one too many? A 429 was, unless the service
// gives another reason for it, such as a disruption budget or an unpaid bill. A
// 403 or a 503 was if it names a time to come back, and a 403 also if its quota is
// spent. Any other failure was only if it carries an error code for throttling.
//
// How long does the service ask us to wait? Its Retry-After says so, in one of
// several spellings. Failing that, a spent quota does, but only if its format
// promises that no request returns before the reset. See [Quota.Exact].
//
// What quotas does it announce? Those are in the RateLimit headers and their
// older spellings, on any status. A cached response announces none.
//
// The body is read only for a 400, 403, 429 or 503, or if a quota named graphql is
// spent, since GitHub then refuses with a 200. Only its first 16 KiB are read.
// It is decoded as JSON, XML or a Kubernetes protobuf, and only the fields that
// hold the service's own code and message are looked at. Services repeat their
// callers' input inside messages, so a message counts only by the fixed words at
// its very start or end, and nothing is ever searched for in the middle of one.
package httplimit
