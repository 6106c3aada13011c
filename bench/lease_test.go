package bench

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
)

const (
	leaseNamespace = "operators"
	leaseLatency   = 50 * time.Millisecond
)

// leaseServer is client-go's fake for one Lease, with what decides a race between writers:
// a request takes time, and a stale update is refused.
type leaseServer struct {
	coordinationclient.LeaseInterface

	mu      sync.Mutex
	version int
	writes  int // those that were refused too
}

func newLeaseServer() *leaseServer {
	return &leaseServer{LeaseInterface: fake.NewClientset().CoordinationV1().Leases(leaseNamespace)}
}

func (s *leaseServer) Leases(string) coordinationclient.LeaseInterface { return s }

func (s *leaseServer) Get(ctx context.Context, name string, o metav1.GetOptions) (*coordinationv1.Lease, error) {
	time.Sleep(leaseLatency)
	return s.LeaseInterface.Get(ctx, name, o)
}

func (s *leaseServer) Create(ctx context.Context, l *coordinationv1.Lease, o metav1.CreateOptions) (*coordinationv1.Lease, error) {
	time.Sleep(leaseLatency)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writes++
	l.ResourceVersion = "0"
	return s.LeaseInterface.Create(ctx, l, o)
}

func (s *leaseServer) Update(ctx context.Context, l *coordinationv1.Lease, o metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	time.Sleep(leaseLatency)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writes++
	if l.ResourceVersion != strconv.Itoa(s.version) {
		return nil, apierrors.NewConflict(coordinationv1.Resource("leases"), l.Name, errors.New("the object has been modified"))
	}
	s.version++
	l.ResourceVersion = strconv.Itoa(s.version)
	return s.LeaseInterface.Update(ctx, l, o)
}
