package imagecache

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
)

// failure is an error, with what follows from it.
type failure struct {
	err         error
	refusedBy   string // the upstream that a key has to wait for, if any
	timedOut    bool   // the fetch timeout or the caller's deadline has passed
	denied      bool   // the registry said "unauthorized" or "not found"
	allowsStale bool   // a stale value may be served instead
	remembered  bool   // the same secret gets it again for a while, with no call
}

func (c *config) newFailure(err error, refusedBy string, timedOut bool) *failure {
	classify := breaker.Classify
	if c.engine != nil {
		classify = c.engine.Classify
	}
	sig, text := classify(err), err.Error()
	// Some services throttle with "403 Forbidden".
	denied := (!sig.Throttled || sig.Mixed) && (hasDeniedStatus(err) || saysDenied(text))
	interrupted := slices.ContainsFunc([]error{context.Canceled, context.DeadlineExceeded}, func(target error) bool {
		return errors.Is(err, target) || strings.Contains(text, target.Error())
	})
	return &failure{
		err: err, refusedBy: refusedBy, timedOut: timedOut, denied: denied, allowsStale: !denied,
		// The breaker says when to try again after a refusal. Remembering one as
		// well would answer its probe from memory.
		remembered: !timedOut && !interrupted && refusedBy == "" && !sig.Local && c.settings().FailureTTL > 0,
	}
}

// hasDeniedStatus reads the status of a typed error, whose text need not repeat it.
func hasDeniedStatus(err error) bool {
	denials := []int{401, 403, 404, 410}
	var plain interface{ StatusCode() int }
	var aws interface{ HTTPStatusCode() int }
	return errors.As(err, &plain) && slices.Contains(denials, plain.StatusCode()) ||
		errors.As(err, &aws) && slices.Contains(denials, aws.HTTPStatusCode())
}

// Registry clients share no error types, and callers flatten them, so a denial is
// told by its text. The patterns match whole words, in lower case. A reference or a
// URL is one word, so the name of an image matches nothing.
var (
	separators     = regexp.MustCompile(`[:.]*([\s",;()\[\]{}<>]+[:.]*|$)+`)
	networkWording = regexp.MustCompile(`host not found|connect permission denied`)
	deniedWording  = regexp.MustCompile(`(^| )(` + strings.Join([]string{
		`(^|(status|statuscode|code|http|error|response|returned) )(40[134]|410)|40[134] $`,
		`unauthori[sz]ed|unauthenticated|forbidden|denied|not authori[sz]ed|insufficient_scope`,
		`(permission|access)_?denied|\w*(accessdenied|notfound|expiredtoken|unrecognizedclient)exception`,
		`(authentication|authorization) (required|failed)|no basic auth credentials`,
		`(invalid|incorrect|bad) (credentials|token|username|username/password)`,
		`not[ _]?found|does not exist|no such (image|manifest|repository|tag)|was deleted or has expired`,
		`(manifest|name|blob)[ _]unknown|tag_unknown|unknown (manifest|repository|blob|tag=\S*)`,
	}, "|") + `)( |$)`)
)

func saysDenied(text string) bool {
	words := separators.ReplaceAllLiteralString(strings.ToLower(text), " ")
	return deniedWording.MatchString(networkWording.ReplaceAllLiteralString(words, "-"))
}
