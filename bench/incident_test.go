package bench

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/bench/internal/sim"
)

var (
	incidentName   = flag.String("incident", "", "the case that TestIncidentCase plays, such as limited/stock")
	incidentLength = flag.Duration("incident-length", time.Hour, "how long TestIncidentCase plays it")
	leakInRealTime = flag.Bool("real-time", false, "run TestTheLeakIsLoggedInRealTime, which takes up to five minutes")
)

// podLimit is the memory, in MB, at which the operator counts as killed.
const podLimit = 512

// play runs the operator in virtual time, for a length of time or until it is killed.
func (c incidentCase) play(length time.Duration) sim.Figures {
	figures := sim.Figures{}
	sim.Run(func() {
		o := c.start(io.Discard)
		defer o.stop()
		var used float64
		for minute := time.Minute; minute <= length && used < podLimit; minute += time.Minute {
			time.Sleep(time.Minute)
			used = memoryInUse()
			if minute == 5*time.Minute {
				figures["MB-at-5m"] = used
				figures["goroutines-at-5m"] = float64(runtime.NumGoroutine())
				figures["429s-at-5m"] = float64(o.refused.Load())
			}
			figures["minutes-lived"] = minute.Minutes()
		}
		figures["MB-at-end"] = used
		figures["goroutines-at-end"] = float64(runtime.NumGoroutine())
		figures["ready"], figures["s-to-all-ready"] = o.readiness()
	})
	return figures
}

// memoryInUse returns the whole process's live heap and stacks, in MB.
func memoryInUse() float64 {
	runtime.GC()
	runtime.GC() // the first only moves what is pooled to a second list
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc+m.StackInuse) / 1e6
}

// playAlone plays a case in a process of its own, because Go never frees all the memory of a
// goroutine, and so one case would add to the next.
func playAlone(name string, length time.Duration) (figures sim.Figures) {
	child := exec.CommandContext(context.Background(), must(os.Executable()),
		"-test.run=^TestIncidentCase$", "-incident="+name, "-incident-length="+length.String())
	child.Stderr = os.Stderr
	line, _, _ := strings.Cut(string(must(child.Output())), "\n")
	sim.Check(json.Unmarshal([]byte(line), &figures))
	return figures
}

func TestIncidentCase(t *testing.T) {
	if *incidentName == "" {
		t.Skip("name a case with -incident")
	}
	for _, c := range incidentCases() {
		if c.name == *incidentName {
			fmt.Println(string(must(json.Marshal(c.play(*incidentLength)))))
			return
		}
	}
	t.Fatalf("there is no case %q", *incidentName)
}

// BenchmarkIncident gives s-to-all-ready as 0 where some key never became ready.
func BenchmarkIncident(b *testing.B) {
	for _, c := range incidentCases() {
		sim.Report(b, c.name, func() sim.Figures { return playAlone(c.name, time.Hour) })
	}
}

func TestCancelContextCuresTheIncident(t *testing.T) {
	for _, registry := range []string{"refusing", "limited"} {
		stock, cured := playAlone(registry+"/stock", 10*time.Minute), playAlone(registry+"/cancel-context", time.Hour)
		if stock["MB-at-end"] < 1.5*stock["MB-at-5m"] {
			t.Errorf("%s: stock does not keep growing: %v", registry, stock)
		}
		if cured["MB-at-end"] > 1.1*cured["MB-at-5m"] || 5*cured["MB-at-end"] > stock["MB-at-5m"] {
			t.Errorf("%s: with the flag %v, and stock %v", registry, cured, stock)
		}
	}
}

// lineSignal closes seen when a line with the text is written. The line comes only once.
type lineSignal struct {
	text string
	seen chan struct{}
}

func (s lineSignal) Write(line []byte) (int, error) {
	if strings.Contains(string(line), s.text) {
		fmt.Print(string(line))
		close(s.seen)
	}
	return len(line), nil
}

// In real time the collector runs only when the runtime or the library wants it to.
func TestTheLeakIsLoggedInRealTime(t *testing.T) {
	if !*leakInRealTime {
		t.Skip("set -real-time")
	}
	log := lineSignal{"--throttle-cancel-context", make(chan struct{})}
	o := incidentCase{qps: 10, wrapped: true}.start(log)
	defer o.stop()
	select {
	case <-log.seen:
		t.Logf("logged after %v", time.Since(o.began).Round(time.Second))
	case <-time.After(5 * time.Minute):
		t.Error("nothing was logged in five minutes")
	}
}
