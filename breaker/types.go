package breaker

import (
	"cmp"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/reconcilethrottle/reconcile-throttle/internal/httplimit"
)

// inspect adds what the type of err says, leaving aside the errors under it.
func (w *treeWalk) inspect(f *finding, err error) {
	switch e := err.(type) {
	case *RefusedError:
		f.local, f.unread = true, refusalPlaceholder
	case apierrors.APIStatus:
		w.inspectStatus(f, orZero(e.Status))
	default:
		w.inspectReply(f, orZero(func() sdkReply { return replyOf(err) }))
	}
}

// halfOpenText is the whole message of gobreaker, in any version, when the
// caller's own breaker is half open.
const halfOpenText = "too many requests"

func (w *treeWalk) inspectStatus(f *finding, s metav1.Status) {
	r := httplimit.Reply{Status: int(s.Code)}
	r.ReadStatus(s)
	if s.Reason == metav1.StatusReasonTooManyRequests {
		r.Status = http.StatusTooManyRequests
	}
	// The API server makes its Retry-After header from this detail.
	if s.Details != nil && s.Details.RetryAfterSeconds > 0 {
		r.Header = http.Header{"Retry-After": {strconv.Itoa(int(s.Details.RetryAfterSeconds))}}
	}
	switch r.Status {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		w.inspectReply(f, sdkReply{Reply: r})
		if f.remote && !webhookText.MatchString(s.Message) {
			f.remote, f.kubernetes, f.unread = false, true, refusalPlaceholder
		}
	case http.StatusNotFound, http.StatusConflict, http.StatusUnprocessableEntity:
		// These repeat what the user wrote. Others may relay a registry's answer.
		f.unread = causePlaceholder
	}
}

// An sdkReply is what an SDK's error keeps of the upstream's answer. Its body is
// never read, since that belongs to the caller.
type sdkReply struct {
	httplimit.Reply
	retryAfter time.Duration
	explicit   bool // whether a gRPC detail or the name of the error's type says that it is a refusal
}

func (w *treeWalk) inspectReply(f *finding, r sdkReply) {
	now := time.Now()
	opening := f.text[:min(len(f.text), 1<<10)] // another reason for a 429 comes early
	// The wait is kept even if this is no refusal, as the text may show it to be one.
	f.hint = cmp.Or(max(r.retryAfter, 0), r.Wait(now), f.hint)
	switch refused := r.explicit || r.Refused(now); {
	case r.HasOtherCause(), f.text == halfOpenText && !refused:
		f.unread = causePlaceholder
	case refused && (!w.mayRead(opening) || !otherCauses.MatchString(normalize(hideValues(opening)))):
		// The errors under this one are details of the same response, so it is not mixed.
		f.remote, f.mixed = true, false
	}
}

// replyOf goes by the names of methods and fields, so as to import no SDK.
func replyOf(err error) sdkReply {
	var r sdkReply
	v := reflect.ValueOf(err)
	r.readFields(v, 0)

	switch e := err.(type) {
	case interface{ HTTPStatusCode() int }: // AWS v2
		r.Status = orZero(e.HTTPStatusCode)
	case interface{ StatusCode() int }: // AWS v1 and many others
		r.Status = orZero(e.StatusCode)
	case interface{ HTTPCode() int }: // Google
		r.Status = orZero(e.HTTPCode)
	case interface{ GetHTTPStatusCode() int }: // Oracle
		r.Status = orZero(e.GetHTTPStatusCode)
	case interface{ Code() int }: // go-openapi
		r.Status = orZero(e.Code)
	}
	switch e := err.(type) {
	case interface{ ErrorCode() string }: // AWS v2
		r.Codes = append(r.Codes, orZero(e.ErrorCode))
	case interface{ Code() string }: // AWS v1
		r.Codes = append(r.Codes, orZero(e.Code))
	case interface{ Reason() string }: // Google
		r.Codes = append(r.Codes, orZero(e.Reason))
	}
	if e, ok := err.(interface{ RetryAfter() time.Duration }); ok {
		r.retryAfter = orZero(e.RetryAfter)
	}
	if delay, ok := grpcRetryDelay(v); ok {
		r.explicit, r.retryAfter = true, delay
	}
	return r
}

// readFields reads a struct, or a pointer to one, and the response it holds.
func (r *sdkReply) readFields(v reflect.Value, depth int) {
	const maxDepth = 3 // AWS nests its response this deep
	if v = concrete(v); v.Kind() != reflect.Struct || depth > maxDepth {
		return
	}
	t := v.Type()
	for i := range t.NumField() {
		field := concrete(v.Field(i))
		if !field.IsValid() || !field.CanInterface() {
			continue
		}
		switch name := t.Field(i).Name; name {
		case "StatusCode", "HTTPStatusCode", "HTTPStatus", "Status", "Code", "ErrorCode", "ProblemType":
			if field.CanInt() && r.Status != http.StatusTooManyRequests && http.StatusText(int(field.Int())) != "" {
				r.Status = int(field.Int())
			} else if field.Kind() == reflect.String {
				r.Codes = append(r.Codes, field.String())
			}
		case "Message":
			if field.Kind() == reflect.String {
				r.Messages = append(r.Messages, field.String())
			}
		case "Header", "Headers":
			r.Header, _ = reflect.TypeAssert[http.Header](field)
		case "RetryAfter":
			r.retryAfter, _ = reflect.TypeAssert[time.Duration](field)
		case "Response", "RawResponse", "HTTPResponse", "ResponseError":
			// The response tells go-github's types from a client's own limiter.
			r.explicit = r.explicit || strings.HasSuffix(t.Name(), "RateLimitError")
			r.readFields(field, depth+1)
		}
	}
}

// concrete looks through an interface and a pointer. Nil gives the zero Value.
func concrete(v reflect.Value) reflect.Value {
	if v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	return reflect.Indirect(v)
}
