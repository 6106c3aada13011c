package lease

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var allVerbs = []string{"get", "watch", "create", "update"}

func TestEachReplicaCarriesOnAloneAndSaysSoOnce(t *testing.T) {
	forbidden := apierrors.NewForbidden(coordinationv1.Resource("leases"), "registry", errors.New("no role"))
	for name, c := range map[string]struct {
		err   error
		verbs []string
		line  string
	}{
		"down":            {errors.New("connection refused"), allVerbs, cannotRead},
		"hanging":         {context.DeadlineExceeded, allVerbs, cannotRead},
		"hanging watch":   {context.DeadlineExceeded, []string{"watch"}, cannotRead},
		"no RBAC":         {forbidden, allVerbs, cannotRead},
		"no write access": {forbidden, []string{"create", "update"}, cannotWrite},
	} {
		t.Run(name, func(t *testing.T) {
			inFleet(t, func(f *fleet) {
				f.server.fail(c.err, c.verbs...)
				r := f.writer()
				f.between("seconds that New took", int(time.Since(epoch).Seconds()), 0, 5)
				other := f.follower()
				r.trip()
				time.Sleep(time.Second)
				r.answers(nil)
				time.Sleep(30 * time.Minute)
				f.between("keys done", r.finished(), r.added, r.added)
				f.between("lines about the Lease", r.logged(`"lease"=`), 1, 1)
				f.between("of the expected kind", r.logged(c.line), 1, 1)
				f.between("reads in half an hour", f.server.count("get"), 4, 160)

				f.server.fail(nil, allVerbs...)
				time.Sleep(66 * time.Second)
				r.trip()
				time.Sleep(3 * time.Second)
				f.between("calls by the other, once the Lease works", other.callsIn(time.Second, 5), 0, 0)
			})
		})
	}
}

func TestShutdownWaitsTwoSecondsForAServerThatHangs(t *testing.T) {
	inFleet(t, func(f *fleet) {
		r := f.writer()
		time.Sleep(time.Second)
		f.server.fail(context.DeadlineExceeded, allVerbs...)
		r.trip()
		time.Sleep(time.Second)
		began := time.Now()
		r.stop()
		f.between("milliseconds", int(time.Since(began).Milliseconds()), 2000, 2100)
	})
}

func TestADeletedLeaseIsMadeAgainAtTheNextTrip(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.store("")
		r, other := f.writer(), f.follower()
		time.Sleep(time.Second)
		f.must(f.server.Delete(f.Context(), "registry", metav1.DeleteOptions{}))
		time.Sleep(time.Minute)
		f.between("lines", r.logged("The Lease was deleted"), 1, 1)
		r.trip()
		time.Sleep(time.Second)
		f.between("calls by the other", other.callsIn(time.Second, 5), 0, 0)
	})
}

func TestUnusableStateIsIgnoredWithOneLine(t *testing.T) {
	for state, kept := range map[string]bool{
		`{"version":1,"upstr`: false,
		`{"upstreams":{}}`:    false,
		stateWith(`"at":"2000-01-01T00:00:00Z","qps":-1`):     false,
		fixture(t, "v1.json") + strings.Repeat(" ", maxBytes): false,
		`{"version":2,"upstreams":["of another shape"]}`:      true,
	} {
		inFleet(t, func(f *fleet) {
			f.store(state)
			r := f.writer()
			f.between("calls", r.callsIn(time.Second, 20), 20, 20)
			r.trip()
			time.Sleep(5 * time.Second)
			f.between("lines", r.logged(unusable), 1, 1)
			if (f.stored() == state) != kept {
				f.Errorf("%.50s became %.50s", state, f.stored())
			}
		})
	}
}

func TestOldStateExpires(t *testing.T) {
	for state, age := range map[string]time.Duration{
		fixture(t, "v1.json"): 15 * time.Minute,
		stateWith(`"at":"2000-01-01T00:00:00Z","open":true,"holdSeconds":1e9,"qps":1,"climbSeconds":1e9`): 4 * time.Hour,
	} {
		inFleet(t, func(f *fleet) {
			f.store(state)
			time.Sleep(age)
			f.between("calls", f.writer().callsIn(time.Second, 20), 20, 20)
		})
	}
}

func TestNoStateHoldsForLongerThanTheLongestRetryAfter(t *testing.T) {
	for _, fields := range []string{
		`"at":"2000-01-01T00:00:00Z","open":true,"holdSeconds":1e300`,
		`"at":"2000-01-01T00:59:00Z","open":true,"holdSeconds":3600,"qps":0.001`,
		`"at":"9999-01-01T00:00:00Z","open":true,"holdSeconds":60`,
		`"at":"2000-01-01T00:00:00Z","holdSeconds":3599,"qps":1e-300,"climbSeconds":1e300`,
		`"at":"2000-01-01T00:00:00Z","qps":1e300`,
	} {
		inFleet(t, func(f *fleet) {
			f.store(stateWith(fields))
			f.between("calls in an hour with "+fields, f.writer().callsIn(time.Hour+time.Second, 1), 1, 1)
		})
	}
}

func TestARecordCountsFromItsArrivalWhateverItsWritersClockSays(t *testing.T) {
	for _, at := range []string{"1999-12-31T23:30:00Z", "2000-01-01T00:30:00Z", "2000-01-01T05:30:00+05:30"} {
		inFleet(t, func(f *fleet) {
			r := f.writer()
			time.Sleep(time.Second)
			f.store(stateWith(`"at":"` + at + `","open":true,"holdSeconds":60`))
			f.between("calls during the cooldown", r.callsIn(30*time.Second, 1), 0, 0)
			f.server.cutWatches() // the next watch shows the record again, and must not restart it
			f.between("calls during the cooldown", r.callsIn(29*time.Second, 0), 0, 0)
			f.between("calls after it", r.callsIn(3*time.Second, 0), 1, 1)
		})
	}
}

func TestALateWriteDoesNotStartTheCooldownAgain(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.server.fail(errors.New("etcdserver: request timed out"), "create")
		r, other := f.writer(), f.follower()
		r.trip()
		time.Sleep(40 * time.Second)
		f.server.fail(nil, "create")
		r.stop()
		f.between("calls during the cooldown", other.callsIn(19*time.Second, 1), 0, 0)
		f.between("calls after it", other.callsIn(3*time.Second, 0), 1, 1)
	})
}

func TestWatchesThatAreCutShortStayPrompt(t *testing.T) {
	inFleet(t, func(f *fleet) {
		r, other := f.writer(), f.follower()
		for range 10 {
			time.Sleep(30 * time.Second)
			f.server.cutWatches()
		}
		r.trip()
		time.Sleep(2 * time.Second)
		f.between("calls", other.callsIn(time.Second, 1), 0, 0)
	})
}
