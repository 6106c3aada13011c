package upstream

import (
	"testing"
	"time"
)

func TestFaringBetterThanTheOthersIsNoEvidence(t *testing.T) {
	if e := (suspicion{own: tally{served: 20}}).evidence(tally{served: 20, refused: 20}); e != 0 {
		t.Errorf("the evidence is %v", e)
	}
}

func TestATenantThatFaresNoWorseThanTheOthersIsCleared(t *testing.T) {
	u := newUpstream()
	u.call(epoch, keyOf("a", 1), true)
	for i := range uint64(fairTrial) {
		if u.tenants["a"] == nil {
			t.Fatalf("it was cleared after %d calls", i)
		}
		u.call(epoch, keyOf("a", 2+i), false)
	}
	if u.tenants["a"] != nil {
		t.Error("it is still suspected")
	}
}

func TestOneKeysRetriesAreNoEvidenceAgainstItsTenant(t *testing.T) {
	u := newUpstream()
	for range 2 {
		u.call(epoch, keyOf("a", 1), true)
	}
	if own := u.tenants["a"].suspicion.own; own.refused > 0 {
		t.Errorf("the tenant is charged with %+v", own)
	}
}

func TestATenantHeldAloneCostsTheOthersNoTokenAndRecoversWhenServed(t *testing.T) {
	u := newUpstream()
	own := u.isolate(epoch, "a")
	u.whole.pace()
	for id := range uint64(10) {
		u.call(epoch, keyOf("a", 1+id), true)
	}
	if wait := u.Wait(epoch, keyOf("b", 100)).Until().Sub(epoch); wait > 0 || own.circuit.Closed() {
		t.Errorf("another tenant waits %v, and the tenant's breaker is closed: %t", wait, own.circuit.Closed())
	}
	if u.call(epoch.Add(time.Minute), keyOf("a", 101), false); !own.circuit.Closed() {
		t.Error("its breaker is still open after a probe was served")
	}
}

func TestARateThatOnlyOneTenantTaughtGoesWithItWhenItIsHeldAlone(t *testing.T) {
	u := newUpstream()
	u.whole.pace()
	u.whole.refused.add(keyOf("a", 1))
	if own := u.isolate(epoch, "a"); !own.paced() || u.whole.paced() {
		t.Errorf("the tenant is paced: %t, and the upstream: %t", own.paced(), u.whole.paced())
	}
}

func TestAKeyAtFaultCostsTheOthersNoToken(t *testing.T) {
	u := newUpstream()
	u.whole.pace()
	u.keys[1] = &key{atFault: true, strikes: maxStrikes}
	for range 10 {
		u.call(epoch, keyOf("a", 1), true)
	}
	if wait := u.Wait(epoch, keyOf("a", 2)).Until().Sub(epoch); wait > 0 {
		t.Errorf("another key waits %v", wait)
	}
}

func TestSeveralKeysThatWereBlamedEarlyAndAreRefusedInARowSlowTheRate(t *testing.T) {
	u := newUpstream()
	u.whole.pace()
	for id := range uint64(5) {
		u.keys[1+id] = &key{atFault: true}
		u.call(epoch, keyOf("a", 1+id), true)
	}
	if !u.Wait(epoch, keyOf("a", 100)).Until().After(epoch) {
		t.Error("another key does not wait")
	}
}

func TestAKeyAtFaultThatIsServedGivesTheOthersANewHearing(t *testing.T) {
	u := newUpstream()
	for _, id := range []uint64{1, 2} {
		u.keys[id] = &key{atFault: true, strikes: maxStrikes}
	}
	u.call(epoch, keyOf("a", 1), false)
	if u.call(epoch, keyOf("a", 2), true); u.keys[2].atFault {
		t.Error("the other key is still at fault")
	}
}

func TestAKeyRefusedLongAgoIsAsGoodAProbeOnceTheFreshOnesKeepFailing(t *testing.T) {
	for probes, suspected := range map[int]bool{1: true, firstProbes + 1: false} {
		u := newUpstream()
		u.keys[1] = &key{refusals: 1}
		u.whole.run.number++
		u.whole.trip.probes = probes
		if w := u.keyWait(keyOf("a", 1)); (w.Suspicion > 0) != suspected {
			t.Errorf("after %d probes its suspicion is %d", probes, w.Suspicion)
		}
	}
}
