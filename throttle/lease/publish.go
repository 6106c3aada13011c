package lease

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

const (
	// writeSpread delays a write at random. Of the replicas that are refused
	// together, most then see another's write first, and have nothing to add.
	writeSpread = 200 * time.Millisecond
	// flushTimeout is the longest that a shutdown waits for the last write.
	flushTimeout = 2 * time.Second
)

// publish writes this replica's news as it comes, and what is left at shutdown for the next process.
func (s *Sharer) publish(ctx context.Context) {
	changed, unsubscribe := s.engine.Subscribe()
	defer unsubscribe()
	for backoff := retries; sleep(ctx, rand.N(writeSpread)); {
		if err := s.write(ctx); err != nil {
			if ctx.Err() == nil {
				s.begin(cannotWrite, err)
			}
			sleep(ctx, backoff.Step())
			continue
		}
		backoff = retries
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
	defer cancel()
	if err := s.write(ctx); err != nil {
		s.begin(cannotWrite, err)
	}
}

// write stores this replica's news, if it has any. When another replica writes first, it looks again.
func (s *Sharer) write(ctx context.Context) error {
	for len(s.unwritten(s.engine.News())) > 0 {
		err := s.store(ctx)
		overtaken := apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
		if !overtaken || !sleep(ctx, rand.N(writeSpread)) {
			return err
		}
	}
	return nil
}

func (s *Sharer) unwritten(all map[string]upstream.News) map[string]record {
	now, records := time.Now(), map[string]record{}
	for name, n := range all {
		if n != s.published[name] && !recordOf(n, s.id, n.At).expired(now) {
			records[name] = recordOf(n, s.id, now)
		}
	}
	return records
}

// store adds the news to what the Lease holds. It replaces corrupt state, and leaves a newer format alone.
func (s *Sharer) store(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	lease, err := s.leases.Get(ctx, s.opts.Name, metav1.GetOptions{})
	missing := apierrors.IsNotFound(err)
	if missing {
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: s.opts.Namespace, Name: s.opts.Name}}
	} else if err != nil {
		return err
	}
	records, err := decode(lease.Annotations[annotation])
	news := s.engine.News() // after the read, since another replica may have said it meanwhile
	fresh := s.unwritten(news)
	if len(fresh) == 0 || errors.Is(err, errNewer) {
		return nil
	}
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, annotation, encode(records, fresh, time.Now()))
	if missing {
		_, err = s.leases.Create(ctx, lease, metav1.CreateOptions{})
	} else {
		_, err = s.leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	if err == nil {
		s.published = news
		s.end(cannotWrite)
	}
	return err
}
