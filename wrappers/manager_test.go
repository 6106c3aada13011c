package wrappers_test

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
)

type managedQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

func TestManagerPutsEveryControllerUnderOneCap(t *testing.T) {
	withOperator(t, throttle.Options{MaxConcurrent: 2}, manager.Options{}, func(t *testing.T, r *operatorRig) {
		mgr := wrappers.Manager(r.Throttle, r.mgr)
		r.build(mgr, "built", workerForEachKey, r.work("built"))
		o := workerForEachKey
		o.Reconciler = r.work("constructed")
		c, err := controller.New("constructed", mgr, o)
		must(0, errors.Join(err, c.Watch(backlogSource())))
		r.run(time.Second)
		r.build(mgr, "late", workerForEachKey, r.work("late"))
		pass(time.Minute)

		r.wantThrottled("built", "constructed", "late")
		r.wantFinished("built", "constructed", "late")
		equal(t, "most at once", r.mostAtOnce(), 2)
		r.wantWarning()
	})
}

// A reconciler that is wrapped without its queue waits for the cap inside
// Reconcile, and would run out of time here.
func TestManagerMakesKeysWaitInTheQueue(t *testing.T) {
	own := config.Controller{ReconciliationTimeout: 1500 * time.Millisecond}
	withOperator(t, throttle.Options{MaxConcurrent: 1}, manager.Options{Controller: own}, func(t *testing.T, r *operatorRig) {
		r.build(wrappers.Manager(r.Throttle, r.mgr), "a", workerForEachKey, reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			deadline, _ := ctx.Deadline()
			if left := time.Until(deadline); left != own.ReconciliationTimeout {
				t.Errorf("%s starts with %v of its timeout left", req, left)
			}
			return r.work("a").Reconcile(ctx, req)
		}))
		r.run(time.Minute)
		r.wantFinished("a")
		equal(t, "most at once", r.mostAtOnce(), 1)
	})
}

func TestManagerChoosesWorkersAsControllerDoes(t *testing.T) {
	override := throttle.Options{Controllers: map[string]throttle.ControllerOptions{"a": {Workers: 4}}}
	for name, c := range map[string]struct {
		throttle  throttle.Options
		own, want int
	}{
		"the manager's default":   {want: 2},
		"the controller's own":    {own: 3, want: 3},
		"the throttle's override": {throttle: override, own: 3, want: 4},
	} {
		t.Run(name, func(t *testing.T) {
			withOperator(t, c.throttle, manager.Options{Controller: config.Controller{MaxConcurrentReconciles: 2}}, func(t *testing.T, r *operatorRig) {
				r.build(wrappers.Manager(r.Throttle, r.mgr), "a", controller.Options{MaxConcurrentReconciles: c.own}, r.work("a"))
				r.run(time.Minute)
				equal(t, "most at once", r.mostAtOnce(), c.want)
			})
		})
	}
}

// controller-runtime gives sources a priority queue either way, but over a classic
// queue it ignores priorities.
func TestManagerKeepsTheManagersKindOfQueue(t *testing.T) {
	for usePriorities, want := range map[bool]string{true: "high", false: "low"} {
		withOperator(t, defaults, manager.Options{Controller: config.Controller{UsePriorityQueue: &usePriorities}}, func(t *testing.T, r *operatorRig) {
			order := make(chan string, 2)
			c, err := controller.New("a", wrappers.Manager(r.Throttle, r.mgr), controller.Options{
				Reconciler: reconcile.Func(func(_ context.Context, req reconcile.Request) (reconcile.Result, error) {
					order <- req.Name
					return reconcile.Result{}, nil
				}),
			})
			must(0, err)
			must(0, c.Watch(source.Func(func(_ context.Context, q managedQueue) error {
				for priority, name := range []string{"low", "high"} {
					var req reconcile.Request
					req.Name = name
					q.(priorityqueue.PriorityQueue[reconcile.Request]).AddWithOpts(priorityqueue.AddOpts{Priority: &priority}, req)
				}
				time.Sleep(time.Second) // both are in the queue before the worker starts
				return nil
			})))
			r.run(time.Minute)
			r.wantThrottled("a")
			if first := <-order; first != want {
				t.Errorf("with UsePriorityQueue=%t, %s ran first", usePriorities, first)
			}
		})
	}
}

func TestManagerKeepsAControllersQueueAndRateLimiter(t *testing.T) {
	withOperator(t, defaults, manager.Options{}, func(t *testing.T, r *operatorRig) {
		var queues, failures atomic.Int64
		r.build(wrappers.Manager(r.Throttle, r.mgr), "a", controller.Options{
			RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](time.Hour, time.Hour),
			NewQueue: func(_ string, limiter workqueue.TypedRateLimiter[reconcile.Request]) managedQueue {
				queues.Add(1)
				return workqueue.NewTypedRateLimitingQueue(limiter)
			},
		}, reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
			failures.Add(1)
			return reconcile.Result{}, errors.New("no such cluster")
		}))
		r.run(90 * time.Minute)
		if queues.Load() != 1 || failures.Load() != 2*backlogSize {
			t.Errorf("%d queues and %d failures, want one queue and two failures for each key", queues.Load(), failures.Load())
		}
	})
}

// rivalLock is a leader lease that another replica holds until a given time.
type rivalLock struct{ until time.Time }

func (l rivalLock) Get(context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record := &resourcelock.LeaderElectionRecord{LeaseDurationSeconds: 15}
	if time.Now().Before(l.until) {
		record.HolderIdentity = "rival"
	}
	return record, []byte(time.Now().String()), nil // the bytes change as the rival renews
}
func (rivalLock) Create(context.Context, resourcelock.LeaderElectionRecord) error { return nil }
func (rivalLock) Update(context.Context, resourcelock.LeaderElectionRecord) error { return nil }
func (rivalLock) RecordEvent(string)                                              {}
func (rivalLock) Identity() string                                                { return "self" }
func (rivalLock) Describe() string                                                { return "test" }

func TestManagerKeepsLeaderElectionAndWarmUp(t *testing.T) {
	yes, no := true, false
	lock := &rivalLock{}
	mo := manager.Options{LeaderElection: true, LeaderElectionResourceLockInterface: lock, Controller: config.Controller{EnableWarmup: &yes}}
	withOperator(t, defaults, mo, func(t *testing.T, r *operatorRig) {
		lock.until = time.Now().Add(time.Minute)
		mgr := wrappers.Manager(r.Throttle, r.mgr)
		r.build(mgr, "standby", controller.Options{NeedLeaderElection: &no}, r.work("standby"))
		var warm atomic.Bool
		c, err := controller.New("leader", mgr, controller.Options{Reconciler: reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			if time.Now().Before(lock.until) {
				t.Errorf("%s ran before the election", req)
			}
			return r.work("leader").Reconcile(ctx, req)
		})})
		must(0, err)
		must(0, c.Watch(source.Func(func(ctx context.Context, q managedQueue) error {
			warm.Store(true)
			return backlogSource().Start(ctx, q)
		})))
		r.run(30 * time.Second)
		r.wantFinished("standby")
		if !warm.Load() {
			t.Error("the source was not started before the election")
		}
		pass(2 * time.Minute)
		r.wantFinished("leader")
		r.wantThrottled("leader", "standby")
	})
}

// Under a cap of one, a key that needed two slots would never run.
func TestManagerWrapsNothingTwice(t *testing.T) {
	hide := func(next reconcile.Reconciler) reconcile.Reconciler { return reconcile.Func(next.Reconcile) }
	for name, add := range map[string]func(*operatorRig, manager.Manager){
		"Controller": func(r *operatorRig, mgr manager.Manager) {
			o, do := wrappers.Controller(r.Throttle, "own", workerForEachKey, r.work("a"))
			r.build(mgr, "a", o, do)
		},
		"Reconciler": func(r *operatorRig, mgr manager.Manager) {
			r.build(mgr, "a", workerForEachKey, wrappers.Reconciler(r.Throttle, "own", r.work("a")))
		},
		"Controller behind middleware": func(r *operatorRig, mgr manager.Manager) {
			o, do := wrappers.Controller(r.Throttle, "own", workerForEachKey, r.work("a"))
			r.build(mgr, "a", o, hide(do))
		},
		"Reconciler behind middleware": func(r *operatorRig, mgr manager.Manager) {
			r.build(mgr, "a", workerForEachKey, hide(wrappers.Reconciler(r.Throttle, "own", r.work("a"))))
		},
		"Manager behind another manager": func(r *operatorRig, mgr manager.Manager) {
			r.build(wrappers.Manager(r.Throttle, struct{ manager.Manager }{mgr}), "a", workerForEachKey, r.work("a"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			withOperator(t, throttle.Options{MaxConcurrent: 1}, manager.Options{}, func(t *testing.T, r *operatorRig) {
				add(r, wrappers.Manager(r.Throttle, r.mgr))
				r.run(time.Minute)
				r.wantFinished("a")
				equal(t, "most at once", r.mostAtOnce(), 1)
				r.wantWarning()
				if !strings.Contains(name, "behind") {
					r.wantThrottled("own")
				}
			})
		})
	}
}

func TestManagerLeavesOutByNameAndWarnsOfAMisspeltOne(t *testing.T) {
	withOperator(t, throttle.Options{MaxConcurrent: 1}, manager.Options{}, func(t *testing.T, r *operatorRig) {
		mgr := wrappers.Manager(r.Throttle, r.mgr, wrappers.Except("spared", "tunning"), nil)
		r.build(mgr, "spared", workerForEachKey, r.work("spared"))
		r.build(mgr, "tuning", workerForEachKey, r.work("tuning"))
		r.run(time.Minute)
		r.wantThrottled("tuning")
		equal(t, "most at once", r.mostAtOnce(), backlogSize+1)
		r.wantWarning(`"tunning"`, `"tuning"`)
	})
}

func TestManagerAroundAManagerInheritsItsOptionsAndKeepsItsOwn(t *testing.T) {
	withOperator(t, defaults, manager.Options{}, func(t *testing.T, r *operatorRig) {
		var holds, asked atomic.Int64
		first := wrappers.Manager(r.Throttle, r.mgr, wrappers.Except("x"), wrappers.WithOnHold(func(reconcile.Request, wrappers.Hold) { holds.Add(1) }))
		second := wrappers.Manager(r.Throttle, first, wrappers.WithTenant(func(reconcile.Request) string { asked.Add(1); return "" }))
		r.build(second, "x", workerForEachKey, r.work("x"))
		r.build(first, "plain", workerForEachKey, r.requests("plain", script(errRefused)))
		r.run(time.Minute)
		r.wantThrottled("plain")
		equal(t, "calls of the second Manager's option for a controller of the first", asked.Load(), 0)

		holds.Store(0)
		r.build(second, "refused", workerForEachKey, r.requests("refused", script(refusedFor(time.Second))))
		pass(time.Minute)
		r.wantFinished("plain", "refused")
		equal(t, "the options of both were called", holds.Load() > 0 && asked.Load() > 0, true)
	})
}

func TestManagerAndARequestTypeOfItsOwn(t *testing.T) {
	type shard int
	for name, c := range map[string]struct {
		wrapped bool
		except  []string
		warning []string
	}{
		"as it is": {warning: []string{"shards", "request type"}},
		"wrapped":  {wrapped: true},
		"left out": {except: []string{"shards"}},
	} {
		t.Run(name, func(t *testing.T) {
			withOperator(t, defaults, manager.Options{}, func(t *testing.T, r *operatorRig) {
				var o controller.TypedOptions[shard]
				o.Reconciler = reconcile.TypedFunc[shard](func(ctx context.Context, _ shard) (reconcile.Result, error) {
					return r.work("shards").Reconcile(ctx, reconcile.Request{})
				})
				if c.wrapped {
					o, _ = wrappers.Controller(r.Throttle, "shards", o, nil)
				}
				shards, err := controller.NewTyped("shards", wrappers.Manager(r.Throttle, r.mgr, wrappers.Except(c.except...)), o)
				must(0, err)
				must(0, shards.Watch(source.TypedFunc[shard](func(_ context.Context, q workqueue.TypedRateLimitingInterface[shard]) error {
					for i := range shard(backlogSize) {
						q.Add(i)
					}
					return nil
				})))
				r.run(time.Minute)
				r.wantFinished("shards")
				r.wantWarning(c.warning...)
			})
		})
	}
}

func TestManagerNamesAtStartUpWhatIsThrottledAndWhatIsNot(t *testing.T) {
	// This replica never leads, and has to report all the same.
	lock := &rivalLock{}
	withOperator(t, defaults, manager.Options{LeaderElection: true, LeaderElectionResourceLockInterface: lock}, func(t *testing.T, r *operatorRig) {
		lock.until = time.Now().Add(time.Hour)
		first := wrappers.Manager(r.Throttle, r.mgr, wrappers.Except("wrapped"))
		second := wrappers.Manager(r.Throttle, first, wrappers.Except("spared", "nobody"))
		r.build(first, "plain", workerForEachKey, r.work("plain"))
		r.build(first, "wrapped", workerForEachKey, wrappers.Reconciler(r.Throttle, "wrapped", r.work("wrapped")))
		r.build(second, "nested", workerForEachKey, r.work("nested"))
		r.build(second, "spared", workerForEachKey, r.work("spared"))
		equal(t, "lines before the start", r.logged(""), 0)
		r.run(time.Minute)
		r.wantCoverage(`"nested" "plain" "wrapped"`, `"spared"`)
		r.wantWarning(`"nobody"`)
	})
}

// delegate is a runnable that starts another, which it keeps in an exported or an unexported field.
type delegate struct{ Exported, unexported manager.Runnable }

func (d *delegate) Start(ctx context.Context) error {
	return cmp.Or(d.Exported, d.unexported).Start(ctx)
}

func TestManagerFindsAControllerInsideAnotherRunnable(t *testing.T) {
	type embedding struct{ manager.Runnable }
	for name, hide := range map[string]func(controller.Controller) manager.Runnable{
		"embedded Controller": func(c controller.Controller) manager.Runnable { return struct{ controller.Controller }{c} },
		"embedded Runnable":   func(c controller.Controller) manager.Runnable { return struct{ manager.Runnable }{c} },
		"several layers":      func(c controller.Controller) manager.Runnable { return &struct{ embedding }{embedding{&embedding{c}}} },
		"exported field":      func(c controller.Controller) manager.Runnable { return &delegate{Exported: c} },
		"unexported field":    func(c controller.Controller) manager.Runnable { return &delegate{unexported: c} },
	} {
		t.Run(name, func(t *testing.T) {
			withOperator(t, throttle.Options{MaxConcurrent: 1}, manager.Options{}, func(t *testing.T, r *operatorRig) {
				o := workerForEachKey
				o.Reconciler = r.work("a")
				o.DefaultFromConfig(r.mgr.GetControllerOptions())
				c, err := controller.NewUnmanaged("a", o)
				must(0, errors.Join(err, c.Watch(backlogSource())))
				must(0, wrappers.Manager(r.Throttle, r.mgr).Add(hide(c)))
				r.run(time.Minute)
				r.wantFinished("a")
				if name == "unexported field" {
					r.wantWarning(`"controller"="a"`, name)
					r.wantCoverage("", `"a"`)
					return
				}
				equal(t, "most at once", r.mostAtOnce(), 1)
				r.wantWarning()
				r.wantCoverage(`"a"`, "")
			})
		})
	}
}

// homeMadeController has a controller's methods, and no controller inside.
type homeMadeController struct {
	manager.RunnableFunc
	reconcile.Func
}

func (homeMadeController) Watch(source.Source) error { return nil }

func TestManagerPassesOtherRunnablesThrough(t *testing.T) {
	withOperator(t, defaults, manager.Options{}, func(t *testing.T, r *operatorRig) {
		var started atomic.Int64
		start := manager.RunnableFunc(func(context.Context) error {
			started.Add(1)
			return nil
		})
		equal(t, "with a nil Throttle", wrappers.Manager(nil, r.mgr), r.mgr)
		mgr := wrappers.Manager(r.Throttle, r.mgr)
		circle := &delegate{Exported: start}
		circle.unexported = circle
		must(0, mgr.Add(circle))
		r.wantWarning()
		must(0, mgr.Add(homeMadeController{RunnableFunc: start}))
		r.wantWarning("homeMadeController")
		r.run(time.Minute)
		if started.Load() != 2 {
			t.Errorf("%d runnables were started, want 2", started.Load())
		}
	})
}
