package lease

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	// writeSpread delays a write at random. Of the replicas that are refused
	// together, most then see another's write first, and have nothing to add.
	writeSpread = 200 * time.Millisecond
	firstRetry  = time.Second
	lastRetry   = time.Minute
	// flushTimeout is the longest that a shutdown waits for the last write.
	flushTimeout = 2 * time.Second
)

// retry is a timer whose delay doubles until it is cleared.
type retry struct {
	due   <-chan time.Time // nil while it is not set
	delay time.Duration
}

func (r *retry) backOff() {
	r.delay = min(max(2*r.delay, firstRetry), lastRetry)
	r.due = time.After(r.delay/2 + rand.N(r.delay/2))
}

func (s *Sharer) run(ctx context.Context) {
	var changed <-chan struct{}
	var write retry
	if !s.opts.ReadOnly {
		var cancel func()
		changed, cancel = s.engine.Subscribe()
		defer cancel()
		defer s.flush(ctx)
		write.due = time.After(0) // for news from before the start
	}
	connect := retry{due: time.After(0)}
	var events <-chan watch.Event
	var connected time.Time
	stop := func() {}
	defer func() { stop() }()

	for {
		select {
		case <-ctx.Done():
			return

		case <-connect.due:
			connect.due, connected = nil, time.Now()
			var err error
			if events, stop, err = s.watch(ctx); err != nil && ctx.Err() == nil {
				s.trouble(cannotRead, err)
				connect.backOff()
			}

		case event, open := <-events:
			if open && event.Type != watch.Error {
				s.observe(event)
				continue
			}
			if stop(); time.Since(connected) > requestTimeout {
				connect.delay = 0 // servers and proxies end every watch in time
			}
			events, stop = nil, func() {}
			connect.backOff()

		case <-changed:
			if write.due == nil {
				write.due = time.After(rand.N(writeSpread))
			}

		case <-write.due:
			switch err := s.write(ctx); {
			case err == nil || ctx.Err() != nil:
				write = retry{}
			case errors.Is(err, errOvertaken):
				write = retry{due: time.After(writeSpread + rand.N(writeSpread))}
			default:
				if !s.troubles[cannotRead] {
					s.trouble(cannotWrite, err)
				}
				write.backOff()
			}
		}
	}
}

// watch opens the watch before it reads, so that no change falls in between.
func (s *Sharer) watch(ctx context.Context) (events <-chan watch.Event, stop func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	stalled := time.AfterFunc(requestTimeout, cancel)
	w, err := s.leases.Watch(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", s.opts.Name).String()})
	stalled.Stop()
	if err != nil {
		cancel()
		return nil, func() {}, err
	}
	stop = func() { w.Stop(); cancel() }
	if err := s.read(ctx); err != nil {
		stop()
		return nil, func() {}, err
	}
	if s.troubles[cannotRead] {
		delete(s.troubles, cannotRead)
		s.log.Info("Following the Lease again")
	}
	return w.ResultChan(), stop, nil
}

func (s *Sharer) read(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	lease, err := s.leases.Get(ctx, s.opts.Name, metav1.GetOptions{})
	switch {
	case err == nil:
		s.apply(lease, false)
	case apierrors.IsNotFound(err):
		s.lose()
	default:
		return err
	}
	return nil
}

func (s *Sharer) observe(event watch.Event) {
	lease, ok := event.Object.(*coordinationv1.Lease)
	switch {
	case !ok || lease.Name != s.opts.Name || s.overtaken(lease):
	case event.Type == watch.Deleted:
		s.lose()
	default:
		s.apply(lease, true)
	}
}

// overtaken reports whether a read or a write has already shown something newer.
func (s *Sharer) overtaken(lease *coordinationv1.Lease) bool {
	if s.current == nil {
		return false
	}
	order, err := resourceversion.CompareResourceVersion(lease.ResourceVersion, s.current.ResourceVersion)
	return err == nil && order < 0
}

func (s *Sharer) lose() {
	if s.current != nil {
		s.trouble(deleted, nil)
	}
	s.current, s.stored, s.foreign = nil, nil, false
}

// apply hands the engine the records that have changed. A live one has only just
// been written, whatever its writer's clock says.
func (s *Sharer) apply(lease *coordinationv1.Lease, live bool) {
	records, err := decode(lease.Annotations[annotation])
	s.current, s.foreign = lease, errors.Is(err, errNewer)
	delete(s.troubles, deleted)
	if err != nil {
		s.stored = nil
		s.trouble(unusable, err)
		return
	}
	delete(s.troubles, unusable)
	now := time.Now()
	for name, r := range records {
		if r.By == s.id || r.equal(s.stored[name]) {
			continue
		}
		if live && now.Sub(r.At).Abs() < maxSkew {
			r.At = now
		}
		if r = r.within(s.engine.Settings().Upstream.MaxRetryAfter); !r.expired(now) {
			s.engine.Adopt(name, r.news(now))
		}
	}
	s.stored = records
}

var errOvertaken = errors.New("another replica wrote first")

// write stores this replica's news, if it has any.
func (s *Sharer) write(ctx context.Context) error {
	now := time.Now()
	records := map[string]record{}
	maps.Copy(records, s.stored)
	all, fresh := s.engine.News(), false
	for name, n := range all {
		if !n.At.Equal(s.published[name]) && !recordOf(n, s.id, n.At).expired(now) {
			records[name], fresh = recordOf(n, s.id, now), true
		}
	}
	if !fresh || s.foreign {
		return nil
	}
	written, err := s.store(ctx, encode(records, now))
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || s.current != nil && apierrors.IsNotFound(err) {
		if err = s.read(ctx); err == nil {
			err = errOvertaken
		}
	}
	if err != nil {
		return err
	}
	clear(s.published)
	for name, n := range all {
		s.published[name] = n.At
	}
	delete(s.troubles, cannotWrite)
	s.apply(written, false)
	return nil
}

// flush writes what is left at shutdown, for the next process to find.
func (s *Sharer) flush(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
	defer cancel()
	err := errOvertaken
	for errors.Is(err, errOvertaken) && ctx.Err() == nil {
		err = s.write(ctx)
	}
	if err != nil && !s.troubles[cannotRead] {
		s.trouble(cannotWrite, err)
	}
}

func (s *Sharer) store(ctx context.Context, state string) (*coordinationv1.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if s.current == nil {
		meta := metav1.ObjectMeta{Namespace: s.opts.Namespace, Name: s.opts.Name, Annotations: map[string]string{annotation: state}}
		return s.leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: meta}, metav1.CreateOptions{})
	}
	lease := s.current.DeepCopy()
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, annotation, state)
	return s.leases.Update(ctx, lease, metav1.UpdateOptions{})
}
