package clients

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// limitedHealth refuses its first call.
type limitedHealth struct {
	health.UnimplementedHealthServer
	refusal error
	refused atomic.Bool
}

func (h *limitedHealth) Check(context.Context, *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	if !h.refused.Swap(true) {
		return nil, h.refusal
	}
	return &health.HealthCheckResponse{}, nil
}

func TestUnaryInterceptor(t *testing.T) {
	t.Parallel()
	refusal, err := status.New(codes.ResourceExhausted, "rate limit exceeded").
		WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(retryAfter)})
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := grpc.NewServer()
	health.RegisterHealthServer(server, &limitedHealth{refusal: refusal.Err()})
	go func() { _ = server.Serve(listener) }() // if it fails, so do the calls
	defer server.Stop()

	th := newThrottle(t, throttle.Options{})
	conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(), grpc.WithNoProxy(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithChainUnaryInterceptor(UnaryInterceptor(th, "health")))
	must(t, err)
	defer func() { must(t, conn.Close()) }()

	checkComesBack(t, th, func(ctx context.Context) error {
		return errorOf(health.NewHealthClient(conn).Check(ctx, &health.HealthCheckRequest{}))
	})
}
