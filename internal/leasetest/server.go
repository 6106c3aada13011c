// Package leasetest is an in-memory API server for one Lease, for use in virtual
// time. Unlike client-go's fake, it has latency and refuses a stale write.
package leasetest

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
)

var resource = coordinationv1.Resource("leases")

// Server is both the server and its client.
type Server struct {
	coordinationclient.LeaseInterface // nil: any other verb is a bug, and panics

	latency time.Duration // each way

	mu       sync.Mutex
	lease    *coordinationv1.Lease
	version  int
	watchers map[*watch.RaceFreeFakeWatcher]bool
	calls    map[string]int
	faults   map[string]error
}

// NewServer returns a server with no Lease.
func NewServer(latency time.Duration) *Server {
	return &Server{
		latency:  latency,
		watchers: map[*watch.RaceFreeFakeWatcher]bool{}, calls: map[string]int{}, faults: map[string]error{},
	}
}

// Leases implements [coordinationclient.LeasesGetter].
func (s *Server) Leases(string) coordinationclient.LeaseInterface { return s }

// Calls returns the number of attempts at a verb.
func (s *Server) Calls(verb string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[verb]
}

// Fail makes the verbs fail with err, or work again if it is nil. With
// [context.DeadlineExceeded] they hang. Failing "watch" ends the open watches.
func (s *Server) Fail(err error, verbs ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, verb := range verbs {
		s.faults[verb] = err
	}
	if s.faults["watch"] != nil {
		for w := range s.watchers {
			w.Stop()
		}
		clear(s.watchers)
	}
}

// serve runs one request.
func serve[T any](ctx context.Context, s *Server, verb string, f func() (T, error)) (result T, err error) {
	time.Sleep(s.latency)
	s.mu.Lock()
	s.calls[verb]++
	if err = s.faults[verb]; err == nil {
		result, err = f()
	}
	s.mu.Unlock()
	if errors.Is(err, context.DeadlineExceeded) {
		<-ctx.Done()
	}
	time.Sleep(s.latency)
	return result, err
}

// Get implements [coordinationclient.LeaseInterface].
func (s *Server) Get(ctx context.Context, name string, _ metav1.GetOptions) (*coordinationv1.Lease, error) {
	return serve(ctx, s, "get", func() (*coordinationv1.Lease, error) {
		if s.lease == nil {
			return nil, apierrors.NewNotFound(resource, name)
		}
		return s.lease.DeepCopy(), nil
	})
}

// Create implements [coordinationclient.LeaseInterface].
func (s *Server) Create(ctx context.Context, l *coordinationv1.Lease, _ metav1.CreateOptions) (*coordinationv1.Lease, error) {
	return serve(ctx, s, "create", func() (*coordinationv1.Lease, error) {
		if s.lease != nil {
			return nil, apierrors.NewAlreadyExists(resource, l.Name)
		}
		return s.store(watch.Added, l), nil
	})
}

// Update implements [coordinationclient.LeaseInterface].
func (s *Server) Update(ctx context.Context, l *coordinationv1.Lease, _ metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	return serve(ctx, s, "update", func() (*coordinationv1.Lease, error) {
		if s.lease == nil {
			return nil, apierrors.NewNotFound(resource, l.Name)
		} else if l.ResourceVersion != s.lease.ResourceVersion {
			return nil, apierrors.NewConflict(resource, l.Name, errors.New("the object has been modified"))
		}
		return s.store(watch.Modified, l), nil
	})
}

// Delete implements [coordinationclient.LeaseInterface].
func (s *Server) Delete(ctx context.Context, name string, _ metav1.DeleteOptions) error {
	_, err := serve(ctx, s, "delete", func() (bool, error) {
		if s.lease == nil {
			return false, apierrors.NewNotFound(resource, name)
		}
		s.store(watch.Deleted, s.lease)
		s.lease = nil
		return true, nil
	})
	return err
}

// Watch implements [coordinationclient.LeaseInterface].
func (s *Server) Watch(ctx context.Context, _ metav1.ListOptions) (watch.Interface, error) {
	return serve(ctx, s, "watch", func() (watch.Interface, error) {
		w := watch.NewRaceFreeFake()
		if s.watchers[w] = true; s.lease != nil {
			w.Add(s.lease)
		}
		return w, nil
	})
}

func (s *Server) store(change watch.EventType, l *coordinationv1.Lease) *coordinationv1.Lease {
	s.version++
	stored := l.DeepCopy()
	stored.ResourceVersion = strconv.Itoa(s.version)
	s.lease = stored
	// A watch is slower than an answer, so an echo can come after the next write.
	time.AfterFunc(2*s.latency, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for w := range s.watchers {
			w.Action(change, stored)
		}
	})
	return stored.DeepCopy()
}
