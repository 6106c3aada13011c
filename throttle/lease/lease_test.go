package lease

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

func TestATripHoldsTheOthersAndTheyResumeApart(t *testing.T) {
	inFleet(t, func(f *fleet) {
		r := f.writer()
		for range 10 {
			f.follower()
		}
		time.Sleep(time.Second)
		r.trip()
		time.Sleep(time.Second)
		r.stop()
		for _, r := range f.replicas[1:] {
			r.add(1)
		}
		time.Sleep(63 * time.Second)
		var resumed []time.Duration
		for _, r := range f.replicas[1:] {
			f.between("calls", len(r.calls()), 1, 1)
			resumed = append(resumed, r.calls()...)
		}
		f.between("second of the first call", int(slices.Min(resumed).Seconds()), 61, 62)
		f.between("milliseconds over which they resume", int((slices.Max(resumed) - slices.Min(resumed)).Milliseconds()), 100, 5000)
		f.between("writes", f.writes(), 1, 1)
	})
}

func TestWithNoOptionsALongOutageOnOneReplicaHoldsTheOthersMostOfTheTime(t *testing.T) {
	for _, refusal := range []error{errRefused, errOneMinute} {
		inFleet(t, func(f *fleet) {
			r := f.writer()
			r.answers(func() error { return refusal })
			r.add(200)
			time.Sleep(2 * time.Minute)
			held := 0
			for range 20 {
				next := f.follower()
				if next.callsIn(time.Second, 1) == 0 {
					held++
				}
				next.stop()
				time.Sleep(12 * time.Second)
			}
			f.between(fmt.Sprintf("of 20 replicas that start during %q, those that are held", refusal), held, 14, 20)
		})
	}
}

func TestReplicasThatAreRefusedTogetherSaySoAboutOnce(t *testing.T) {
	inFleet(t, func(f *fleet) {
		for range 20 {
			f.writer()
		}
		time.Sleep(time.Second)
		for _, r := range f.replicas {
			r.trip()
		}
		time.Sleep(30 * time.Second)
		f.between("writes that were stored", f.server.count("stored"), 1, 3)
	})
}

func TestHealthyReplicasWriteNothing(t *testing.T) {
	inFleet(t, func(f *fleet) {
		for range 3 {
			f.writer().add(100)
		}
		time.Sleep(time.Hour)
		f.between("writes", f.writes(), 0, 0)
		f.between("reads", f.server.count("get")+f.server.count("watch"), 9, 9)
	})
}

func TestAReadOnlyReplicaHoldsNoOther(t *testing.T) {
	inFleet(t, func(f *fleet) {
		follower, other := f.follower(), f.writer()
		follower.trip()
		time.Sleep(5 * time.Second)
		f.between("calls by the other", other.callsIn(time.Second, 20), 20, 20)
		follower.stop()
		f.between("writes", f.writes(), 0, 0)
	})
}

// A rare play uses only three quarters of the limit, so the amount served is judged on the median.
func TestARateIsSharedOutAndAStoppedReplicasPartReturns(t *testing.T) {
	const plays = 5
	var allServed []int
	for range plays {
		inFleet(t, func(f *fleet) {
			limiter := rate.NewLimiter(8, 16)
			for range 4 {
				r := f.writer()
				r.answers(func() error {
					if !limiter.Allow() {
						return errRefused
					}
					return nil
				})
				r.add(5000)
			}
			totals := func() (served, refused int) {
				for _, r := range f.replicas {
					served, refused = served+r.finished(), refused+len(r.calls())-r.finished()
				}
				return served, refused
			}
			time.Sleep(2 * time.Minute)
			served, refused := totals()
			own := f.replicas[0].finished()
			time.Sleep(2 * time.Minute)
			nowServed, nowRefused := totals()
			allServed = append(allServed, nowServed-served)
			f.between("served in two minutes, of the 960 allowed", nowServed-served, 0, 976)
			f.between("refused in two minutes", nowRefused-refused, 0, 60)
			f.between("one replica's part", f.replicas[0].finished()-own, 160, 320)

			for _, r := range f.replicas[1:] {
				r.stop()
			}
			time.Sleep(4 * time.Minute)
			f.between("calls in a minute by the one that is left", f.replicas[0].callsIn(time.Minute, 0), 320, 530)
		})
	}
	slices.Sort(allServed)
	if allServed[plays/2] < 840 {
		t.Errorf("served in two minutes, of the 960 allowed: got %v, want a median of at least 840", allServed)
	}
}

func TestOneReplicasBadKeysDoNotStarveTheOthers(t *testing.T) {
	for _, refusal := range []error{errRefused, errOneMinute} {
		for _, badKeys := range []int{1, 20, 500} {
			t.Run(fmt.Sprint(badKeys, " keys get ", refusal), func(t *testing.T) {
				inFleet(t, func(f *fleet) {
					bad, busy, idle := f.writer(), f.writer(), f.writer()
					busy.add(1)
					time.Sleep(time.Second)
					bad.answers(func() error { return refusal })
					bad.add(badKeys)
					for second := range 600 {
						busy.add(2)
						if second%100 == 50 {
							idle.add(5)
						}
						time.Sleep(time.Second)
					}
					f.between("keys done by the busy replica, of 1201", busy.finished(), 1190, 1201)
					f.between("keys done by the one that is mostly idle, of 30", idle.finished(), 25, 30)
				})
			})
		}
	}
}

func TestResetFreesEveryReplica(t *testing.T) {
	inFleet(t, func(f *fleet) {
		r, other := f.writer(), f.follower()
		r.trip()
		time.Sleep(time.Second)
		f.between("calls during the cooldown", other.callsIn(2*time.Second, 20), 0, 0)
		r.answers(nil)
		r.Reset("default")
		f.between("calls after Reset", other.callsIn(time.Second, 0), 20, 20)
		f.between("calls by a replica that starts later", f.writer().callsIn(time.Second, 20), 20, 20)
	})
}

func TestAServedProbeEndsTheOthersCooldown(t *testing.T) {
	inFleet(t, func(f *fleet) {
		r, other := f.writer(), f.follower()
		r.trip()
		time.Sleep(time.Second)
		f.between("calls during the cooldown", other.callsIn(10*time.Second, 5), 0, 0)
		r.answers(nil)
		f.must(r.Update(throttle.Options{})) // its breaker-min-cooldown would bind the probe
		r.add(1)
		f.between("calls after the probe", other.callsIn(10*time.Second, 0), 5, 5)
	})
}

func TestARestartWaitsOutATripFromJustBeforeShutdown(t *testing.T) {
	inFleet(t, func(f *fleet) {
		r := f.writer()
		time.Sleep(time.Second)
		r.trip()
		time.Sleep(21 * time.Millisecond)
		r.stop()
		next := f.writer()
		f.between("calls during the cooldown", next.callsIn(59*time.Second, 5), 0, 0)
		f.between("calls after it", next.callsIn(10*time.Second, 0), 5, 5)
	})
}

func TestWhatEarlierReleasesWroteHasItsEffect(t *testing.T) {
	for _, c := range []struct {
		file, upstream string
		heldFor        time.Duration
		low, high      int // calls in the next two seconds
	}{
		{"v1.json", "default", 90 * time.Second, 1, 2},
		{"v1.json", "quay.io", 0, 14, 18},
		{"v1-cb546bc.json", "held.example", 60 * time.Second, 1, 8},
		{"v1-cb546bc.json", "paced.example", 0, 20, 45},
		{"v1-cb546bc.json", "lifted.example", 0, 100, 100},
	} {
		t.Run(c.file+" "+c.upstream, func(t *testing.T) {
			inFleet(t, func(f *fleet) {
				f.store(fixture(t, c.file))
				f.upstream = c.upstream
				r := f.writer()
				r.add(100)
				time.Sleep(c.heldFor + 2*time.Second)
				f.between("calls", len(r.calls()), c.low, c.high)
				if slices.ContainsFunc(r.calls(), func(at time.Duration) bool { return at < c.heldFor }) {
					f.Errorf("the first call came after %v, want %v", r.calls()[0], c.heldFor)
				}
			})
		})
	}
}

func TestAnIdleStandbyClosesAndKeepsTheRate(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.store(stateWith(`"at":"2000-01-01T00:00:00Z","open":true,"holdSeconds":60,"qps":10,"climbSeconds":4`))
		r := f.writer()
		for _, want := range []throttle.State{throttle.Open, throttle.Limited} {
			time.Sleep(55 * time.Second)
			if state := r.Status().Upstreams[0].State; state != want {
				f.Errorf("after %v the standby is %s, want %s", time.Since(epoch), state, want)
			}
		}
		f.between("calls in its first second of work", r.callsIn(time.Second, 100), 9, 12)
	})
}

func TestAnUpdateReachesWhatWasShared(t *testing.T) {
	const held, slow = `"open":true,"holdSeconds":3000,"qps":5`, `"qps":0.001,"climbSeconds":3600`
	for _, c := range []struct {
		name, fields string
		update       throttle.Options
	}{
		{"BreakerMaxRetryAfter", held, throttle.Options{BreakerMaxRetryAfter: 10 * time.Second}},
		{"BreakerDisabled", held, throttle.Options{BreakerDisabled: true}},
		{"AdaptiveMinQPS", slow, throttle.Options{AdaptiveMinQPS: 5}},
		{"AdaptiveDisabled", slow, throttle.Options{AdaptiveDisabled: true}},
	} {
		inFleet(t, func(f *fleet) {
			f.store(stateWith(`"at":"2000-01-01T00:00:00Z",` + c.fields))
			r := f.follower()
			f.between("calls before "+c.name, r.callsIn(4*time.Second, 20), 0, 2)
			f.must(r.Update(c.update))
			time.Sleep(20 * time.Second)
			f.between("calls after "+c.name, len(r.calls()), 20, 20)
		})
	}
}

func TestBadArguments(t *testing.T) {
	_, err := New(t.Context(), nil, nil, Options{Name: "Not_A_Name"})
	for _, part := range []string{"client is nil", "bad Namespace", `bad Name "Not_A_Name"`} {
		if !strings.Contains(fmt.Sprint(err), part) {
			t.Errorf("the error does not mention %q: %v", part, err)
		}
	}
}
