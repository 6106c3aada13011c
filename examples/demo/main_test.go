package main

import (
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

func TestMain(m *testing.M) {
	ctrllog.SetLogger(logr.Discard())
	goleak.VerifyTestMain(m)
}

func TestTheWrappedRunsFinish(t *testing.T) {
	c := config{objects: 30, qps: 100, patience: time.Minute}
	for _, m := range modes[1:] {
		if p, err := m.run(t.Context(), c, time.Second, func(progress) {}); err != nil || p.done != c.objects {
			t.Errorf("%s: %+v, %v", m.name, p, err)
		}
	}
}

func TestABadSettingStopsTheDemoBeforeItRuns(t *testing.T) {
	var out strings.Builder
	err := demo(t.Context(), config{objects: 1, qps: 1, patience: time.Second, throttle: throttle.Options{Pause: -1}}, &out)
	if err == nil || !strings.Contains(err.Error(), "throttle-pause") || out.Len() > 0 {
		t.Errorf("error %v, output %q", err, &out)
	}
}
