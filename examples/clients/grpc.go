package clients

import (
	"context"

	"google.golang.org/grpc"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// UnaryInterceptor guards a gRPC connection's unary calls, as those of the named
// upstream. Pass it to grpc.WithChainUnaryInterceptor.
//
// A call that is held back fails with a *breaker.RefusedError, which has no gRPC status.
func UnaryInterceptor(t *throttle.Throttle, upstream string) grpc.UnaryClientInterceptor {
	return func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		return t.Do(ctx, upstream, func(ctx context.Context) error {
			return invoke(ctx, method, req, reply, conn, opts...)
		})
	}
}
