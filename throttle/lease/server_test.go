package lease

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

const latency = 10 * time.Millisecond // each way

var resource = coordinationv1.Resource("leases")

// server is an API server for one Lease, and its client. Unlike client-go's fake, it takes time,
// can hang, refuses a stale write, and begins a watch with the present state.
type server struct {
	coordinationclient.LeaseInterface // nil: any other verb is a bug, and panics

	mu       sync.Mutex
	lease    *coordinationv1.Lease
	watchers map[*watch.RaceFreeFakeWatcher]bool
	calls    map[string]int
	faults   map[string]error
}

func newServer() *server {
	return &server{
		watchers: map[*watch.RaceFreeFakeWatcher]bool{}, calls: map[string]int{}, faults: map[string]error{},
	}
}

func (s *server) Leases(string) coordinationclient.LeaseInterface { return s }

// count returns the number of attempts at a verb, or for "stored" the number of changes.
func (s *server) count(verb string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[verb]
}

// fail makes the verbs fail with err, or work again if it is nil. With
// [context.DeadlineExceeded] they hang.
func (s *server) fail(err error, verbs ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, verb := range verbs {
		s.faults[verb] = err
	}
}

// cutWatches ends the open watches, as a proxy does.
func (s *server) cutWatches() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for w := range s.watchers {
		w.Stop()
	}
	clear(s.watchers)
}

// serve runs one request.
func serve[T any](ctx context.Context, s *server, verb string, f func() (T, error)) (result T, err error) {
	time.Sleep(latency)
	s.mu.Lock()
	s.calls[verb]++
	if err = s.faults[verb]; err == nil {
		result, err = f()
	}
	s.mu.Unlock()
	if errors.Is(err, context.DeadlineExceeded) {
		<-ctx.Done()
	}
	time.Sleep(latency)
	return result, err
}

func (s *server) Get(ctx context.Context, name string, _ metav1.GetOptions) (*coordinationv1.Lease, error) {
	return serve(ctx, s, "get", func() (*coordinationv1.Lease, error) {
		if s.lease == nil {
			return nil, apierrors.NewNotFound(resource, name)
		}
		return s.lease.DeepCopy(), nil
	})
}

func (s *server) Create(ctx context.Context, l *coordinationv1.Lease, _ metav1.CreateOptions) (*coordinationv1.Lease, error) {
	return serve(ctx, s, "create", func() (*coordinationv1.Lease, error) {
		if s.lease != nil {
			return nil, apierrors.NewAlreadyExists(resource, l.Name)
		}
		return s.store(watch.Added, l), nil
	})
}

func (s *server) Update(ctx context.Context, l *coordinationv1.Lease, _ metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	return serve(ctx, s, "update", func() (*coordinationv1.Lease, error) {
		if s.lease == nil {
			return nil, apierrors.NewNotFound(resource, l.Name)
		} else if l.ResourceVersion != s.lease.ResourceVersion {
			return nil, apierrors.NewConflict(resource, l.Name, errors.New("the object has been modified"))
		}
		return s.store(watch.Modified, l), nil
	})
}

func (s *server) Delete(ctx context.Context, name string, _ metav1.DeleteOptions) error {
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

func (s *server) Watch(ctx context.Context, _ metav1.ListOptions) (watch.Interface, error) {
	return serve(ctx, s, "watch", func() (watch.Interface, error) {
		w := watch.NewRaceFreeFake()
		if s.watchers[w] = true; s.lease != nil {
			w.Add(s.lease)
		}
		return w, nil
	})
}

func (s *server) store(change watch.EventType, l *coordinationv1.Lease) *coordinationv1.Lease {
	s.calls["stored"]++
	stored := l.DeepCopy()
	stored.ResourceVersion = strconv.Itoa(s.calls["stored"])
	s.lease = stored
	for w := range s.watchers {
		w.Action(change, stored)
	}
	return stored.DeepCopy()
}
