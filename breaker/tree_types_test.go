package breaker

import (
	"errors"
	"net/http"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// These have the shapes of SDK errors, and a message that gives nothing away.
type (
	muteError struct{}

	statusMethodError struct {
		muteError
		status int
	}
	codeMethodError struct {
		muteError
		code string
	}
	statusFieldError struct {
		muteError
		StatusCode  int
		RawResponse *http.Response
	}
	googleError struct {
		muteError
		Code   int
		Header http.Header
	}
	smithyResponse struct{ *http.Response }
	smithyError    struct {
		muteError
		Response *smithyResponse
		Err      error
	}
	abuseRateLimitError struct {
		muteError
		Response   *http.Response
		RetryAfter *time.Duration
	}
	messageError struct {
		muteError
		HTTPStatusCode int
		Code           any
		Message        string
	}
	ownRateLimitError struct{ muteError }

	grpcError struct {
		muteError
		status *grpcStatus
	}
	grpcStatus struct {
		code    uint32
		details []any
	}
	grpcRetryInfo struct{ delay grpcDuration }
	grpcDuration  time.Duration
)

func (muteError) Error() string                     { return "no" }
func (e statusMethodError) HTTPStatusCode() int     { return e.status }
func (e codeMethodError) ErrorCode() string         { return e.code }
func (e *smithyError) Unwrap() error                { return e.Err }
func (e grpcError) GRPCStatus() *grpcStatus         { return e.status }
func (s *grpcStatus) Code() uint32                  { return s.code }
func (s *grpcStatus) Details() []any                { return s.details }
func (i grpcRetryInfo) GetRetryDelay() grpcDuration { return i.delay }
func (d grpcDuration) AsDuration() time.Duration    { return time.Duration(d) }

func TestClassifyTypes(t *testing.T) {
	minute := time.Minute
	throttled, hinted := Signal{Throttled: true}, Signal{Throttled: true, RetryAfter: minute}
	wait := http.Header{"Retry-After": {"60"}}
	retryInfo := []any{"other", grpcRetryInfo{grpcDuration(minute)}}
	eviction := apierrors.NewTooManyRequests("too many requests for this budget", 10)
	eviction.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: "DisruptionBudget"}}

	checkSignals(t, Classifier{}, []signalCase{
		{"the API server under load", apierrors.NewTooManyRequests("no", 60), hinted},
		{"a status with no details", apierrors.NewTooManyRequestsError("no"), throttled},
		{"an eviction, by its cause", eviction, Signal{}},
		{"an eviction, by its message", apierrors.NewTooManyRequests("Cannot evict pod as it would violate the budget", 10), Signal{}},
		{"a watch cache", apierrors.NewTooManyRequests("storage is (re)initializing", 1), Signal{}},
		{"an API server that is not ready", &apierrors.StatusError{ErrStatus: metav1.Status{
			Code: 503, Details: &metav1.StatusDetails{RetryAfterSeconds: 60},
		}}, hinted},
		{"an API server that is down", apierrors.NewServiceUnavailable("no"), Signal{}},
		{"a timeout has a hint too", apierrors.NewTimeoutError("slow", 5), Signal{}},
		{"a conflict repeats the user", apierrors.NewConflict(schema.GroupResource{}, "a", errors.New("status 429")), Signal{}},
		{"an internal error relays a registry", apierrors.NewInternalError(errors.New("toomanyrequests: no")), throttled},

		{"a status method", statusMethodError{status: 429}, throttled},
		{"another status", statusMethodError{status: 503}, Signal{}},
		{"a code method", codeMethodError{code: "EC2ThrottledException"}, throttled},
		{"a code for a quota on things", codeMethodError{code: "LimitExceededException"}, Signal{}},
		{"a status field", &statusFieldError{StatusCode: 429}, throttled},
		{"a response's header", &statusFieldError{RawResponse: &http.Response{StatusCode: 429, Header: wait}}, hinted},
		{"an outage with a hint", &statusFieldError{RawResponse: &http.Response{StatusCode: 503, Header: wait}}, hinted},
		{"a code field and a header", &googleError{Code: 429, Header: wait}, hinted},
		{"a plain 403", &googleError{Code: 403}, Signal{}},
		{"a 403 with nothing left", &googleError{Code: 403, Header: http.Header{"X-Ratelimit-Remaining": {"0"}}}, throttled},
		{"the code in one error and the header in another", &smithyError{
			Response: &smithyResponse{&http.Response{StatusCode: 503, Header: wait}},
			Err:      codeMethodError{code: "SlowDown"},
		}, hinted},
		{"go-github, by its type", &abuseRateLimitError{Response: &http.Response{StatusCode: 403}, RetryAfter: &minute}, hinted},
		{"the code in one error and the header in another, on a 400", &smithyError{
			Response: &smithyResponse{&http.Response{StatusCode: 400, Header: wait}},
			Err:      codeMethodError{code: "Throttling"},
		}, hinted},
		{"GitHub's minute", &messageError{HTTPStatusCode: 403, Message: "You have exceeded a secondary rate limit."}, hinted},
		{"an unpaid bill", &messageError{HTTPStatusCode: 429, Code: "insufficient_quota"}, Signal{}},
		{"a like name with no response", &ownRateLimitError{}, Signal{}},

		{"gRPC with a delay", grpcError{status: &grpcStatus{8, retryInfo}}, hinted},
		{"gRPC's code alone", grpcError{status: &grpcStatus{code: 8}}, Signal{}},
		{"gRPC unavailable", grpcError{status: &grpcStatus{14, retryInfo}}, Signal{}},
		{"gRPC with no status", grpcError{}, Signal{}},
	})
}
