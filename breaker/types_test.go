package breaker

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/anypb"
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
		status *rpcStatus
	}
	rpcStatus struct {
		code    int32
		details []*anypb.Any
	}
)

func (muteError) Error() string                 { return "no" }
func (e statusMethodError) HTTPStatusCode() int { return e.status }
func (e codeMethodError) ErrorCode() string     { return e.code }
func (e *smithyError) Error() string            { return "https response error, " + e.Err.Error() }
func (e *smithyError) Unwrap() error            { return e.Err }
func (e grpcError) GRPCStatus() *rpcStatus      { return e.status }
func (s *rpcStatus) Proto() *rpcStatus          { return s }
func (s *rpcStatus) GetCode() int32             { return s.code }
func (s *rpcStatus) GetDetails() []*anypb.Any   { return s.details }

func TestClassifyTypes(t *testing.T) {
	minute := time.Minute
	throttled, hinted := Signal{Throttled: true}, Signal{Throttled: true, RetryAfter: minute}
	wait := http.Header{"Retry-After": {"60"}}
	retryInfo := []*anypb.Any{
		{TypeUrl: "type.googleapis.com/google.rpc.Help", Value: []byte{0x0a, 2, 0x08, 1}},
		{TypeUrl: "type.googleapis.com/google.rpc.RetryInfo", Value: []byte{0x0a, 2, 0x08, 60}},
	}
	apiServer := Signal{Throttled: true, Kubernetes: true, RetryAfter: minute}
	eviction := apierrors.NewTooManyRequests("too many requests for this budget", 10)
	eviction.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: "DisruptionBudget"}}

	checkSignals(t, Classifier{}, []signalCase{
		{"the API server under load", apierrors.NewTooManyRequests("no", 60), apiServer},
		{"a status with no details", apierrors.NewTooManyRequestsError("no"), Signal{Throttled: true, Kubernetes: true}},
		{"an eviction, by its cause", eviction, Signal{}},
		{"an eviction, by its message", apierrors.NewTooManyRequests("Cannot evict pod as it would violate the budget", 10), Signal{}},
		{"a watch cache", apierrors.NewTooManyRequests("storage is (re)initializing", 1), Signal{}},
		{"an API server that is not ready", &apierrors.StatusError{ErrStatus: metav1.Status{
			Code: 503, Details: &metav1.StatusDetails{RetryAfterSeconds: 60},
		}}, apiServer},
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
		{"a wait on every answer", &googleError{Code: 403, Header: http.Header{"Retry-After": {"60"}, "X-Ratelimit-Remaining": {"399"}}}, Signal{}},
		{"an AWS service quota under its 429", &smithyError{
			Response: &smithyResponse{&http.Response{StatusCode: 429}},
			Err:      errors.New("ServiceQuotaExceededException: no"),
		}, Signal{}},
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

		{"gRPC with a delay", grpcError{status: &rpcStatus{8, retryInfo}}, hinted},
		{"gRPC's code alone", grpcError{status: &rpcStatus{code: 8}}, Signal{}},
		{"gRPC unavailable, with a delay", grpcError{status: &rpcStatus{14, retryInfo}}, hinted},
		{"gRPC unavailable", grpcError{status: &rpcStatus{code: 14}}, Signal{}},
		{"a gRPC conflict with a delay", grpcError{status: &rpcStatus{10, retryInfo}}, Signal{}},
		{"gRPC with no status", grpcError{}, Signal{}},
	})
}

func TestClassifyKubernetes(t *testing.T) {
	own, other := Signal{Throttled: true, Kubernetes: true}, Signal{Throttled: true}
	typed := apierrors.NewTooManyRequests("Too many requests, please try again later.", 0)
	generic := apierrors.NewGenericServerResponse(429, "GET", schema.GroupResource{Resource: "pods"}, "a", "", 0, true)
	registry := errors.New("toomanyrequests: You have reached your pull rate limit")
	checkSignals(t, Classifier{}, []signalCase{
		{"typed", typed, own},
		{"client-go's own words", generic, own},
		{"described by its wrapper", fmt.Errorf("rate limited: %w", typed), own},
		{"flattened", fmt.Errorf("updating status: %v", typed), own},
		{"client-go's, flattened", fmt.Errorf("listing: %v", generic), own},
		{"a flattened aggregate", errors.New(aggregateOf(typed, generic).Error()), own},
		{"with a failure", errors.Join(typed, errors.New("disk full")), Signal{Throttled: true, Kubernetes: true, Mixed: true}},
		{"with a registry's", errors.Join(typed, registry), other},
		{"with a registry's, flattened", fmt.Errorf("%v, %v", registry, generic), other},
		{"with a registry's in its wrapper", fmt.Errorf("%v; %w", registry, typed), other},
		{"with a call that was held back", errors.Join(typed, &RefusedError{Upstream: "a"}), Signal{Throttled: true}},
		{"a webhook's denial", apierrors.NewTooManyRequests(`admission webhook "a.test" denied the request: no`, 0), other},
		{"a webhook's own 429", apierrors.NewInternalError(fmt.Errorf(`failed calling webhook "a.test": %w`, generic)), other},
		{"the same words from another server", fmt.Errorf("GET https://a.test/: status 429: %v", typed), other},
		{"the same words as a value", fmt.Errorf("bad label %q", typed), Signal{}},
	})
}
