package services

import "testing"

func TestTransportIsOnTimeAndAtMostATenthSlower(t *testing.T) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			with, without := median(s, withTransport), median(s, controllerAlone)
			t.Logf("%v with Transport, and %v without", with, without)
			if with.took > s.within {
				t.Errorf("%v with Transport, want at most %v", with, s.within)
			}
			if with.took > without.took+without.took/10+s.asked {
				t.Errorf("%v with Transport, and %v without", with, without)
			}
		})
	}
}
