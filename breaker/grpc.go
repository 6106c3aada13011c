package breaker

import (
	"reflect"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// grpcStatus is the google.rpc.Status in a gRPC error. Its details are still
// encoded, so they can be read in a binary that does not link their types.
type grpcStatus interface {
	GetCode() int32
	GetDetails() []*anypb.Any
}

// grpcRetryDelay returns the RetryInfo of a status that is RESOURCE_EXHAUSTED or
// UNAVAILABLE. These codes also stand for a full disk or a broken connection, so
// without that detail they are left to the text.
func grpcRetryDelay(err reflect.Value) (time.Duration, bool) {
	const resourceExhausted, unavailable = 8, 14
	getter := err.MethodByName("GRPCStatus")
	if !getter.IsValid() {
		return 0, false
	}
	status, ok := orZero(func() any { return getter.Call(nil)[0].MethodByName("Proto").Call(nil)[0].Interface() }).(grpcStatus)
	if !ok || status.GetCode() != resourceExhausted && status.GetCode() != unavailable {
		return 0, false
	}
	for _, detail := range status.GetDetails() {
		// A RetryInfo has one field, and is encoded like a BytesValue that holds a Duration.
		var field wrapperspb.BytesValue
		var delay durationpb.Duration
		if strings.HasSuffix(detail.GetTypeUrl(), "/google.rpc.RetryInfo") &&
			proto.Unmarshal(detail.GetValue(), &field) == nil && proto.Unmarshal(field.GetValue(), &delay) == nil {
			return delay.AsDuration(), true
		}
	}
	return 0, false
}
