package lease

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// follow hands the engine what other replicas write. An informer would need the verb list as well.
func (s *Sharer) follow(ctx context.Context) {
	for backoff := retries; ; {
		began := time.Now()
		if err := s.watch(ctx); err != nil && ctx.Err() == nil {
			s.begin(cannotRead, err)
		} else if time.Since(began) > requestTimeout {
			backoff = retries // servers and proxies end every watch in time
		}
		if !sleep(ctx, backoff.Step()) {
			return
		}
	}
}

// watch runs one watch to its end. A watch's first event has the present state, however old that is.
// So the Lease is read first, and only a record that changes afterwards counts as just written.
func (s *Sharer) watch(ctx context.Context) error {
	if err := s.read(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stalled := time.AfterFunc(requestTimeout, cancel)
	w, err := s.leases.Watch(ctx, metav1.SingleObject(metav1.ObjectMeta{Name: s.opts.Name}))
	stalled.Stop()
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, w.Stop)
	if s.end(cannotRead) {
		s.log.Info("Following the Lease again")
	}
	for event := range w.ResultChan() {
		switch lease, ok := event.Object.(*coordinationv1.Lease); {
		case event.Type == watch.Error:
			return nil
		case !ok || lease.Name != s.opts.Name:
		case event.Type == watch.Deleted:
			s.gone()
		default:
			s.apply(lease, true)
		}
	}
	return nil
}

func (s *Sharer) read(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	switch lease, err := s.leases.Get(ctx, s.opts.Name, metav1.GetOptions{}); {
	case err == nil:
		s.apply(lease, false)
	case apierrors.IsNotFound(err):
		s.gone()
	default:
		return err
	}
	return nil
}

func (s *Sharer) gone() {
	if s.exists {
		s.log.Info("The Lease was deleted, so this replica carries on alone until one is written")
	}
	s.exists, s.seen = false, nil
}

// apply hands the engine the records that have changed. live says that they came by
// watch, so they have only just been written, whatever their writer's clock says.
func (s *Sharer) apply(lease *coordinationv1.Lease, live bool) {
	records, err := decode(lease.Annotations[annotation])
	if err != nil {
		s.begin(unusable, err)
	} else {
		s.end(unusable)
	}
	now, limit := time.Now(), s.engine.Settings().Upstream.MaxRetryAfter.Seconds()
	for name, r := range records {
		if r.By == s.id || r == s.seen[name] {
			continue
		}
		if live && now.Sub(r.At).Abs() < maxSkew {
			r.At = now
		}
		// Cut to the longest that is obeyed, so that the record also expires in time.
		r.Hold, r.Climb = min(r.Hold, limit), min(r.Climb, limit)
		if !r.expired(now) {
			s.engine.Adopt(name, r.news(now))
		}
	}
	s.exists, s.seen = true, records
}
