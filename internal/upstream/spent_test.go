package upstream_test

import (
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/upstream"
)

// A report is one credential's answer.
type report struct {
	tenant     string
	credential uint64
	answer     answer
}

func (r *rig) hearAll(reports []report) {
	for _, p := range reports {
		r.hear(p.tenant, getAs(p.credential), p.answer)
	}
}

func threeTokens(with answer) []report {
	return []report{{"a", 1, with}, {"a", 2, with}, {"a", 3, with}}
}
func threeTenants(with answer) []report {
	return []report{{"a", 1, with}, {"b", 2, with}, {"c", 3, with}}
}

func guessed(k *key) *key {
	k.Guessed = true
	return k
}

func changed(k *key) *key {
	k.Changed = true
	return k
}

func TestWhomASpentQuotaBinds(t *testing.T) {
	spent, plenty := window(refused, 0, hour), window(served, 50, hour)
	one := []report{{"a", 1, spent}}
	for _, c := range []struct {
		reason  string
		reports []report
		key     *key
		binds   bool
	}{
		{"its credential", one, spender("a", 1), true},
		{"not the tenant's other one", one, spender("a", 2), false},
		{"a new key, which is taken to have the latest", one, guessed(spender("a", 0)), true},
		{"not a new key of another tenant", one, guessed(spender("b", 0)), false},
		{"not the tenant, however often one credential reports it", []report{one[0], one[0], one[0]}, spender("a", 4), false},
		{"nor if two do", threeTokens(spent)[:2], spender("a", 4), false},
		{"the tenant if three do, since tokens rotate", threeTokens(spent), spender("a", 4), true},
		{"but not another tenant", threeTokens(spent), spender("b", 4), false},
		{"and only until one has plenty", append(threeTokens(spent), report{"a", 5, plenty}), spender("a", 4), false},
		{"after which three have to again", append(threeTokens(spent), report{"a", 5, plenty}, report{"a", 6, spent}), spender("a", 4), false},
		{"every tenant if three report one reset", threeTenants(spent), spender("d", 4), true},
		{"not if their resets differ", append(threeTenants(spent)[:2], report{"c", 3, window(refused, 0, minute)}), spender("d", 4), false},
		{"nor a tenant with an answer of its own", append([]report{{"d", 5, plenty}}, threeTenants(spent)...), spender("d", 4), false},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			r.hearAll(c.reports)
			equal(r, "it waits", r.wait(c.key) > 0, c.binds)
			equal(r, "it waits in line", r.await(c.key).Until.After(r.now), c.binds)
			equal(r, "it is known to be refused", !r.u.RefusingSince(r.now, c.key).IsZero(), c.binds)
			equal(r, "an urgent key's wait", r.wait(urgent(c.key)), 0)
		})
	}
}

func TestACredentialsOwnAnswerBeatsThoseOfOthers(t *testing.T) {
	r := newRig(t, config{})
	r.hear("a", getAs(9), window(served, 50, hour))
	r.hearAll(threeTokens(window(refused, 0, hour)))
	equal(r, "a new credential's call", r.startEarly(keyOf("a")).try(optional(getAs(4))), heldBack)
	equal(r, "its own call", r.startEarly(keyOf("a")).try(optional(getAs(9))), sent)
}

func TestAnAttemptThatWasLetInMayFinish(t *testing.T) {
	r := newRig(t, config{})
	a := r.start(spender("a", 1)).call(getAs(1), bucket(served, 0))
	equal(r, "its next call", a.try(getAs(1)), sent)
	equal(r, "another's", r.startEarly(keyOf("a")).try(getAs(1)), heldBack)
}

func TestACallThatOutlivesItsAttemptKeepsNoPartOfAQuota(t *testing.T) {
	r := newRig(t, config{})
	a := r.start(keyOf("a"))
	a.end()
	a.call(getAs(1), bucket(served, 2)).call(getAs(1), bucket(served, 1))
	equal(r, "wait", r.wait(spender("a", 1)), 0)
}

func TestAQuotaThatIsOnlyInferredIsTestedLessAndLessOften(t *testing.T) {
	r := newRig(t, config{})
	reset := r.now.Add(hour)
	r.hearAll(threeTokens(window(refused, 0, hour)))
	since := r.u.RefusingSince(r.now, spender("a", 4))
	between(r, "wait for the first test", r.wait(spender("a", 4)), 4*second, 5*second)
	for credential := uint64(4); credential < 14; credential++ {
		r.startInTurn(spender("a", credential)).call(getAs(credential), window(refused, 0, r.until(reset))).end()
	}
	between(r, "wait after ten", r.wait(spender("a", 99)), minute, 10*minute)
	between(r, "that of a key which has changed", r.wait(changed(spender("a", 99))), 4*second, 5*second)
	equal(r, "refusing since", r.u.RefusingSince(r.now, spender("a", 99)), since)
}

func TestATestThatMakesNoCallIsLeftToTheNextKey(t *testing.T) {
	r := newRig(t, config{})
	r.hearAll(threeTenants(window(refused, 0, hour)))
	a := r.startInTurn(spender("d", 4))
	between(r, "wait while it runs", r.wait(spender("e", 5)), second, 10*second)
	before := r.u.Loosened()
	a.end()
	equal(r, "wait after it", r.wait(spender("e", 5)), 0)
	equal(r, "the line is told", r.u.Loosened() != before, true)

	before = r.u.Loosened()
	r.hear("e", getAs(5), window(served, 50, hour))
	equal(r, "the line is told of a test that was served", r.u.Loosened() != before, true)
}

func TestWhenAnInferredBucketIsTested(t *testing.T) {
	for _, c := range []struct {
		reason string
		tenant string
		key    *key
		want   time.Duration
	}{
		{"its next refill is test enough", "a", spender("a", 4), minute},
		{"a key that has changed may have a new credential", "a", changed(spender("a", 4)), 5 * second},
		{"calls outside a reconcile may be anybody's", upstream.OutsideTenant, spender(upstream.OutsideTenant, 4), 5 * second},
	} {
		t.Run(c.reason, func(t *testing.T) {
			r := newRig(t, config{})
			for credential := range uint64(3) {
				r.hear(c.tenant, getAs(credential), bucket(refused, 0))
			}
			between(r, "wait", r.wait(c.key), c.want-ms, c.want)
		})
	}
}

func TestNoTestTakesARequestThatAReconcileIsSavingUp(t *testing.T) {
	r := newRig(t, config{})
	for credential := range uint64(3) {
		r.start(keyOf("a")).call(getAs(credential), bucket(served, 0)).call(getAs(credential), bucket(refused, 0)).end()
	}
	r.sleep(90 * second)
	equal(r, "wait", r.wait(changed(spender("a", 4))), 30*second)
}

func TestAKeyThatIsNoTestLeavesTheTimeOfTheNextAlone(t *testing.T) {
	r := newRig(t, config{})
	earlier := r.start(spender("a", 9))
	r.hearAll(threeTokens(window(refused, 0, hour)))
	r.startInTurn(spender("a", 4))
	earlier.end()
	between(r, "wait", r.wait(spender("a", 5)), second, 10*second)
}

func TestATestGoesAheadOfNoQuotaThatIsBackSooner(t *testing.T) {
	r := newRig(t, config{MaxRetryAfter: 2 * second})
	r.hearAll(threeTokens(window(refused, 0, hour)))
	about(r, "wait", r.wait(spender("a", 4)), 2*second)
}

func TestAQuotaIsRefusingSinceItWasFirstSpent(t *testing.T) {
	r := newRig(t, config{})
	r.hear("a", getAs(1), window(refused, 0, hour))
	since := r.now
	r.sleep(minute)
	r.hear("a", getAs(1), window(refused, 0, hour))
	equal(r, "since", r.u.RefusingSince(r.now, spender("a", 1)), since)
}

func TestAnInferredQuotaBindsNobodyWhileObservingOrAfterItsReset(t *testing.T) {
	r := newRig(t, config{})
	r.hearAll(threeTokens(window(refused, 0, 2*second)))
	about(r, "wait", r.wait(spender("a", 4)), 2*second)
	r.configure(config{Observe: true})
	equal(r, "wait while observing", r.wait(spender("a", 4)), 0)
}

func TestACredentialWhoseOwnWaitIsOverStillWaitsForItsTenant(t *testing.T) {
	r := newRig(t, config{})
	r.hear("a", getAs(9), window(refused, 0, second))
	r.sleep(2 * second)
	r.hearAll(threeTokens(window(refused, 0, hour)))
	equal(r, "call", r.startEarly(keyOf("a")).try(optional(getAs(9))), heldBack)
}
