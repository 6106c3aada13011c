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
		want := c.objects
		if m.spent != "" {
			want -= c.objects / len(namespaces)
		}
		p, err := m.run(t.Context(), c, time.Second, func(progress) {})
		if err != nil || p.done != want || m.spent != "" && p.refused == 0 {
			t.Errorf("%s: %+v, %v", m.name, p, err)
		}
		if leaks := p.memory > want*metadataSize*3/4; leaks == m.cancels {
			t.Errorf("%s added %d bytes for %d clusters", m.name, p.memory, want)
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
