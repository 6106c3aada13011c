package lease

import (
	"fmt"
	"testing"
	"time"
)

func TestACooldownHoldsOnlyTheControllerThatWasRefused(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.upstream = ""
		r, sameName := f.writer(), f.follower()
		f.beside(r, "cleaner").add(1)
		other := f.beside(sameName, "cleaner")
		time.Sleep(time.Second)
		r.trip()
		time.Sleep(time.Second)
		f.between("keys that the other controller starts at once", other.callsIn(100*time.Millisecond, 20), 20, 20)
		f.between("keys that the one of the same name starts in the cooldown", sameName.callsIn(55*time.Second, 20), 0, 0)
		r.stop()
		f.between("keys that it starts afterwards", sameName.callsIn(30*time.Second, 0), 20, 20)
	})
}

func TestOneReplicasBadKeysDoNotSlowAnothersBacklog(t *testing.T) {
	for _, upstream := range []string{"", "quay.io"} {
		for _, refusal := range []error{errRefused, errOneMinute} {
			for _, after := range []time.Duration{0, time.Second, time.Hour} {
				t.Run(fmt.Sprintf("upstream %q, %v after %v", upstream, after, refusal), func(t *testing.T) {
					inFleet(t, func(f *fleet) {
						f.upstream = upstream
						bad, healthy := f.writer(), f.writer()
						time.Sleep(time.Second)
						bad.answers(func() error { return refusal })
						bad.add(20)
						time.Sleep(after)
						healthy.add(500)
						time.Sleep(39 * time.Second)
						f.between("keys done", healthy.finished(), 500, 500)
					})
				})
			}
		}
	}
}
