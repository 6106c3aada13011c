package wrappers_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

// The tests in this file are about resets and changes of the settings while work is under way.

// The queue is driven by hand, since in a controller this panic ends the process.
func TestAKeyMayRequeueItselfAfterAReset(t *testing.T) {
	once(t, defaults, func(t *testing.T, r *rig) {
		q := wrappers.Queue(r.Throttle, "c", workqueue.NewTypedRateLimitingQueue(slowBackoff()))
		defer q.ShutDown()
		q.Add("k")
		q.Get()
		q.Report("k", refusedFor(time.Hour))
		q.Done("k")
		r.Reset("default")
		q.Get()
		q.Report("k", nil)
		q.AddAfter("k", time.Minute)
		defer func() { equal(t, "panic", recover(), nil) }()
		q.Done("k")
	})
}

func TestAKeyHeldBackAfterObserveEndsRunsAgain(t *testing.T) {
	once(t, flagged("observe upstream=api.test:qps=0.1"), func(t *testing.T, r *rig) {
		r.handle = swallow
		r.start("c", 5, func(ctx context.Context, key string) error {
			time.Sleep(time.Second)
			ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
			defer cancel()
			return r.call(ctx, key)
		}).add(keys(5, "k")...)
		pass(time.Second / 2)
		must(0, r.Update(flagged("upstream=api.test:qps=0.1")))
		r.finishes(t, "k", 10*time.Minute)
	})
}

func TestNoKeyIsLostWhileSettingsChangeAndOtherReplicasSpeak(t *testing.T) {
	for seed := range 25 {
		random := rand.New(rand.NewPCG(uint64(seed), 1))
		options := func() throttle.Options {
			limits := func() string {
				return oneOf(random, "qps=1000", "qps=2", "qps=0.5", "max-in-flight=1", "max-in-flight=2", "tenant-qps=1", "reserve=30%", "qps=3,max-in-flight=1,reserve=50%")
			}
			line := oneOf(random, "", "", "max-concurrent=2", "qps=5", "pause=50ms", "min-interval=3s", "error-backoff=1s", "breaker-min-cooldown=11s") + " " +
				oneOf(random, "", "upstream=api.test:"+limits(), "upstream=api.test:"+limits()+";other.test:"+limits(), "upstream=*:"+limits()+";default:"+limits())
			o := flagged(line)
			o.BreakerDisabled, o.AdaptiveDisabled = random.IntN(8) == 0, random.IntN(8) == 0
			return o
		}
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			each(t, []setup{{onController, oneOf(random, viaTransport, viaTransport, viaDo, unguarded)}}, options(), func(t *testing.T, r *rig) {
				server := func() policy {
					return oneOf(random, bucket(2, 3), quota("core", 20, time.Minute), window(30), outage.until(r.now()+time.Minute), countdown("", r.now()+time.Minute), bucket(1000, 1000))
				}
				r.follow(refusing("hint", 3*time.Second).under("hint", refusing("refuse", 0).under("refuse", server().on(apiHost, server()))))
				r.handle = func(_ context.Context, err error) error {
					if errors.Is(err, errSwallowed) {
						return nil
					}
					return err
				}
				both := func(ctx context.Context, key string) error {
					return errors.Join(r.get(ctx, apiHost, key), r.get(ctx, otherHost, key))
				}
				ways := []work{r.call, r.call, takes(0), both, steps(3, r.call), retrying(r.call),
					func(ctx context.Context, key string) error { return r.get(ctx, otherHost, key) },
					func(_ context.Context, key string) error { return r.call(context.Background(), key) },
					func(ctx context.Context, key string) error { return r.send(request(ctx, http.MethodPut, apiHost, key)) },
					func(ctx context.Context, key string) error {
						ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
						defer cancel()
						return r.call(ctx, key)
					},
					func(ctx context.Context, key string) error {
						return r.Do(ctx, apiHost, func(ctx context.Context) error { return r.call(ctx, key) })
					},
				}
				var mine []work
				for range 1 + random.IntN(4) {
					mine = append(mine, oneOf(random, ways...))
				}
				mishaps := make(chan work, random.IntN(30))
				for range cap(mishaps) {
					mishaps <- oneOf(random, r.mishaps()...)
				}
				close(mishaps)
				w := func(ctx context.Context, key string) error {
					time.Sleep(30 * time.Millisecond)
					if mishap, ok := <-mishaps; ok {
						return mishap(ctx, key)
					}
					return mine[int(key[len(key)-1])%len(mine)](ctx, key)
				}
				var asked, instant atomic.Int64
				spin := wrappers.WithTenant(func(key string) string {
					if now := int64(r.now()); instant.Swap(now) != now {
						asked.Store(0)
					}
					if asked.Add(1) == 3000 {
						t.Errorf("hot spin on %s at %v: %+v", key, r.now(), r.Status().Upstreams)
						time.Sleep(time.Hour)
					}
					return key[:strings.IndexByte(key, '/')]
				})
				urgent := wrappers.WithUrgent(func(key string) bool { return strings.HasSuffix(key, "7") })
				for i := range 3 {
					r.wrapper = oneOf(random, onController, onController, onReconciler, onQueue, onPriorityQueue)
					r.start(fmt.Sprint("c", i), 1+2*i, w, spin, urgent, oneOf(random, byHost, wrappers.Option[string]{}, wrappers.Option[string]{}))
				}
				tenants := 1 + random.IntN(5)
				for range 30 + random.IntN(100) {
					loop, key := random.IntN(3), random.IntN(30)
					r.loops[loop].trickle(oneOf(random, 0, 0, 0, 100*time.Millisecond, 700*time.Millisecond, 6*time.Second), fmt.Sprint("k", loop, "-", key%tenants, "/", key))
					switch host := oneOf(random, apiHost, otherHost, "default"); random.IntN(40) {
					case 0:
						must(0, r.Update(options()))
					case 1:
						r.Reset(host)
					case 2:
						engine.Of(r.Throttle).Adopt(host, upstream.News{At: time.Now(), Open: random.IntN(2) == 0, Until: time.Now().Add(10 * time.Second), QPS: oneOf(random, 0.0, 2)})
					}
				}
				for r.left("k") > 0 && r.now() < 3*time.Hour {
					pass(10 * time.Second)
				}
				if r.left("k") > 0 {
					t.Errorf("%d keys are left: %+v", r.left("k"), r.Status())
					must(0, r.Update(defaults))
					return
				}
				pass(30 * time.Minute)
				for _, c := range r.Status().Controllers {
					equal(t, "keys that run or wait in the end", c.Running+c.Waiting, 0)
				}
			})
		})
	}
}
