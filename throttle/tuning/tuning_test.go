package tuning

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	capKey  = "THROTTLE_MAX_CONCURRENT"
	baseCap = 7
)

var where = Options{Namespace: "ops", Name: "throttle"}

func withServer(t *testing.T, test func(*testing.T, *server)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, &server{t: t, version: 1}) })
}

func (s *server) config() *rest.Config {
	return &rest.Config{Host: "http://api.invalid", Transport: s, ContentConfig: rest.ContentConfig{ContentType: "application/json"}}
}

// edit stores a ConfigMap, and gives the replicas time to see it.
func (s *server) edit(data map[string]string, reset string) {
	c := &corev1.ConfigMap{Data: data}
	c.Annotations = map[string]string{ResetAnnotation: reset}
	s.store(c)
	pass(2 * time.Second)
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// A replica is a Throttle and its log.
type replica struct {
	*throttle.Throttle
	base throttle.Options

	mu  sync.Mutex
	log strings.Builder
}

func newReplica() *replica {
	r := &replica{}
	r.base = throttle.Options{MaxConcurrent: baseCap, BreakerMinCooldown: time.Hour, Registerer: prometheus.NewRegistry()}
	r.base.Logger = funcr.New(func(_, line string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.log.WriteString(line + "\n")
	}, funcr.Options{})
	r.Throttle = must(throttle.New(r.base))
	return r
}

// follow runs a Tuner, which must not stop before the test does.
func (r *replica) follow(s *server) *replica {
	var running sync.WaitGroup
	running.Go(func() {
		if err := New(r.Throttle, r.base, s.config(), where).Start(s.t.Context()); err != nil || s.t.Context().Err() == nil {
			s.t.Errorf("Start returned %v", err)
		}
	})
	s.t.Cleanup(running.Wait)
	pass(time.Second)
	return r
}

func (r *replica) wantCap(t *testing.T, want int) {
	t.Helper()
	if got := r.Status().MaxConcurrent; got != want {
		t.Errorf("the cap is %d, want %d", got, want)
	}
}

func (r *replica) wantLogged(t *testing.T, text string, want int) {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if got := strings.Count(r.log.String(), text); got != want {
		t.Errorf("%q is logged %d times, want %d:\n%s", text, got, want, &r.log)
	}
}

// wantEvent checks that there is one new Event, on the ConfigMap, and that it has all the parts.
func (s *server) wantEvent(parts ...string) {
	s.t.Helper()
	events := s.takeEvents()
	if len(events) != 1 || events[0].InvolvedObject.UID != "uid" || len(events[0].Message) > maxMessage {
		s.t.Fatalf("got the Events %+v, want a short one on the ConfigMap", events)
	}
	got := fmt.Sprintln(events[0].Type, events[0].Reason, events[0].Message)
	for _, part := range parts {
		if !strings.Contains(got, part) {
			s.t.Errorf("the Event %q does not say %q", got, part)
		}
	}
}

func TestEveryReplicaFollowsTheConfigMapFromItsCreationToItsDeletion(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		replicas := []*replica{newReplica().follow(s), newReplica().follow(s)}
		wantCaps := func(want int) {
			t.Helper()
			for _, r := range replicas {
				r.wantCap(t, want)
			}
		}
		wantCaps(baseCap)
		s.edit(map[string]string{capKey: "2"}, "")
		wantCaps(2)
		s.wantEvent("Normal Applied")
		s.edit(nil, "")
		wantCaps(baseCap)
		s.edit(map[string]string{capKey: "3"}, "")
		s.takeEvents()

		replicas = append(replicas, newReplica().follow(s))
		wantCaps(3)
		if events := s.takeEvents(); len(events) > 0 {
			t.Errorf("a start wrote %+v", events)
		}
		s.store(nil)
		pass(time.Second)
		wantCaps(baseCap)
	})
}

func TestABadEditChangesNothingAndSaysWhy(t *testing.T) {
	for key, c := range map[string]struct{ value, why string }{
		"THROTTLE_PAUSE":          {"500", `THROTTLE_PAUSE: bad value "500"`},
		"THROTTLE_WORKERS":        {"3", "without a restart"},
		"THROTTLE_BURST":          {"3", "no effect without"},
		"THROTTLE_UPSTREAM":       {"https://robot:s3cret@quay.io:qps=5", "not a URL"},
		"THROTTLE_CONTROLLER":     {strings.Repeat("é;", 1000), "THROTTLE_CONTROLLER"},
		"throttle-max-concurrent": {"4", "are the same setting"},
	} {
		t.Run(key, func(t *testing.T) {
			withServer(t, func(t *testing.T, s *server) {
				s.edit(map[string]string{capKey: "2"}, "")
				r := newReplica().follow(s)
				newReplica().follow(s)
				s.edit(map[string]string{capKey: "3", key: c.value}, "")
				r.wantCap(t, 2)
				s.wantEvent("Warning InvalidSettings", c.why)
				r.wantLogged(t, "is invalid", 1)
				r.wantLogged(t, "s3cret", 0)

				newReplica().follow(s).wantCap(t, baseCap)
				s.wantEvent("Warning InvalidSettings", c.why)
				s.edit(map[string]string{capKey: "3"}, "")
				r.wantCap(t, 3)
			})
		})
	}
}

func TestKeysAsPeopleTypeThem(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		r := newReplica().follow(s)
		for i, key := range []string{"max-concurrent", "throttle_max_concurrent", "throttle-max-concurrent", "--throttle-max-concurrent", "Throttle_Max-Concurrent"} {
			s.edit(map[string]string{key: fmt.Sprintf(" \"%d\"\r\n", i+1)}, "")
			r.wantCap(t, i+1)
			s.wantEvent("Normal Applied")
		}
	})
}

func TestAKeyThatNamesNoSettingIsPointedOut(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		r := newReplica().follow(s)
		s.store(&corev1.ConfigMap{
			Data:       map[string]string{capKey: "2", "THROTTLE_PAUS": "s3cret", "qsp": "1"},
			BinaryData: map[string][]byte{"THROTTLE_QPS": {0xff}},
		})
		pass(time.Second)
		r.wantCap(t, 2)
		s.wantEvent("Warning UnknownSettings", "THROTTLE_PAUS (the nearest setting is THROTTLE_PAUSE)", "qsp (the nearest setting is THROTTLE_QPS)", "binaryData")
		r.wantLogged(t, "s3cret", 0)
	})
}

func TestMissingPermissionsStopNothing(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		s.denyEvents = true
		s.allowReading(false)
		s.edit(map[string]string{capKey: "2"}, "")
		r := newReplica().follow(s)
		pass(time.Hour)
		r.wantCap(t, baseCap)
		r.wantLogged(t, "\n", 1)
		r.wantLogged(t, "Cannot follow", 1)

		s.allowReading(true)
		pass(2 * time.Minute)
		r.wantCap(t, 2)
		r.wantLogged(t, "ConfigMap again", 1)

		s.allowReading(false)
		s.edit(map[string]string{capKey: "3"}, "")
		pass(time.Hour)
		r.wantCap(t, 2)
		r.wantLogged(t, "Cannot follow", 2)

		s.allowReading(true)
		pass(2 * time.Minute)
		r.wantCap(t, 3)
		r.wantLogged(t, "Cannot write an Event", 1)
	})
}

func (r *replica) trip() {
	for range 10 {
		_ = r.Do(context.Background(), "quay.io", func(context.Context) error { return errors.New("429 Too Many Requests") })
	}
}

func (r *replica) wantReset(t *testing.T, after string, want bool) {
	t.Helper()
	err := r.Do(t.Context(), "quay.io", func(context.Context) error { return nil })
	if reset := err == nil; reset != want {
		t.Errorf("after %s a call returns %v, want reset to be %v", after, err, want)
	}
	r.trip()
}

func TestOnlyANewRequestResetsAnUpstream(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		s.edit(nil, "quay.io 1")
		r := newReplica()
		r.trip()
		r.follow(s).wantReset(t, "a request from before the start", false)
		for _, step := range []struct {
			what, maxConcurrent, request string
			reset                        bool
		}{
			{"a new request", "", "quay.io 2", true},
			{"an edit of something else", "2", "quay.io 2", false},
			{"a request for another upstream", "2", "ghcr.io 3", false},
			{"the annotation's removal", "2", "", false},
			{"a request with no time", "2", "quay.io", true},
			{"a request beside a bad value", "plenty", "quay.io 4", true},
			{"an untidy request", "2", " Quay.IO\t5\n", true},
		} {
			s.edit(map[string]string{capKey: step.maxConcurrent}, step.request)
			r.wantReset(t, step.what, step.reset)
		}
		r.wantLogged(t, "no such upstream", 1)

		s.store(nil)
		s.edit(nil, " Quay.IO\t5\n")
		r.wantReset(t, "the ConfigMap was made again", false)
		s.store(nil)
		s.edit(nil, "quay.io 6")
		r.wantReset(t, "it was made with a new request", true)
	})
}

func TestBadArgumentsAreAllNamed(t *testing.T) {
	err := New(nil, throttle.Options{}, nil, Options{Name: "Not A Name", ResetAnnotation: "a b"}).Start(t.Context())
	for _, part := range []string{"rest.Config", "Namespace", `Name "Not A Name"`, "ResetAnnotation"} {
		if !strings.Contains(fmt.Sprint(err), part) {
			t.Errorf("the error does not mention %s: %v", part, err)
		}
	}
}

func TestANilThrottleSendsNoRequest(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		(&replica{}).follow(s)
		if len(s.watchers) > 0 {
			t.Error("the ConfigMap is watched")
		}
	})
}
