package logging

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errDown = errors.New("registry is down")

// output collects what a logger writes.
type output struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}

type entry struct {
	Level, Logger, Msg, Error, Controller string
	Repeats                               int
	Objects                               []string
}

func (o *output) entries(t *testing.T) []entry {
	t.Helper()
	var all []entry
	for text := range strings.Lines(o.String()) {
		var e entry
		if err := json.Unmarshal([]byte(text), &e); err != nil {
			t.Fatalf("line %q: %v", text, err)
		}
		all = append(all, e)
	}
	return all
}

// errorsIn returns how many errors the entries stand for.
func errorsIn(entries []entry) (n int) {
	for _, e := range entries {
		if e.Level == "error" {
			n += max(1, e.Repeats)
		}
	}
	return n
}

func newLogger(o throttle.Options) (logr.Logger, *output) {
	out := new(output)
	return New(o, zap.WriteTo(out)), out
}

func TestNewHonoursFlags(t *testing.T) {
	for _, tc := range []struct{ flag, want, not string }{
		{"", `"level":"error"`, "testing.tRunner"},
		{"", `"msg":"plain"`, "verbose"},
		{"--zap-stacktrace-level=error", "testing.tRunner", "verbose"},
		{"--zap-devel", "testing.tRunner", `"level"`},
		{"--zap-log-level=debug", "verbose", "testing.tRunner"},
		{"--zap-log-level=error", "failed", "plain"},
		{"--zap-encoder=console", "\tERROR\t", "testing.tRunner"},
		{"--zap-time-encoding=epoch", `"ts":`, `"ts":"`},
	} {
		var opts zap.Options
		fs := flag.NewFlagSet("", flag.ContinueOnError)
		opts.BindFlags(fs)
		if err := fs.Parse(strings.Fields(tc.flag)); err != nil {
			t.Fatal(err)
		}
		var out output
		log := New(throttle.Options{}, zap.UseFlagOptions(&opts), zap.WriteTo(&out))
		log.Info("plain")
		log.V(1).Info("verbose")
		log.Error(errDown, "failed")
		if got := out.String(); !strings.Contains(got, tc.want) || strings.Contains(got, tc.not) {
			t.Errorf("with %q, want %q and not %q in:\n%s", tc.flag, tc.want, tc.not, got)
		}
	}
}

func TestWrapLeavesAlone(t *testing.T) {
	wrapped, _ := newLogger(throttle.Options{})
	for _, log := range []logr.Logger{{}, logr.Discard(), wrapped, wrapped.V(1).WithName("a")} {
		if got := Wrap(throttle.Options{}, log); got != log {
			t.Errorf("Wrap(%#v) = %#v", log, got)
		}
	}
}
