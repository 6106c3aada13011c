package logging

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"go.uber.org/zap/zapcore"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// reconciling derives a logger as controller-runtime's builder does.
func reconciling(log logr.Logger, namespace, name string) logr.Logger {
	return log.WithValues("Cluster", types.NamespacedName{Namespace: namespace, Name: name}).
		WithValues("namespace", namespace, "name", name).
		WithValues("reconcileID", uuid.NewUUID())
}

type (
	detail     struct{ Code *int }
	terse      struct{ Code int }
	zapOnly    struct{ code int }
	verboseErr struct{ detail int }
	panicky    struct{}
	ring       struct{ Next *ring }
	password   string
)

func (terse) String() string                    { return "terse" }
func (zapOnly) String() string                  { return "zapOnly" }
func (verboseErr) Error() string                { return "failed" }
func (e verboseErr) Format(s fmt.State, _ rune) { _, _ = fmt.Fprint(s, "failed: ", e.detail) }
func (panicky) String() string                  { panic("no text") }
func (password) MarshalLog() any                { return "redacted" }

func (z zapOnly) MarshalLogObject(enc zapcore.ObjectEncoder) error {
	enc.AddInt("code", z.code)
	return nil
}

func TestWhatIsARepeat(t *testing.T) {
	// Each case logs once for tenant-0/cluster-0 and once for tenant-1/cluster-1.
	type logs func(log logr.Logger, i int)
	text := func(format string) logs {
		return func(log logr.Logger, i int) {
			log.Error(errors.New(strings.ReplaceAll(format, "#", fmt.Sprint(i))), "failed")
		}
	}
	field := func(key string, value func(i int) any) logs {
		return func(log logr.Logger, i int) { log.Error(errDown, "failed", key, value(i)) }
	}
	shared, loop := new(int), new(ring)
	loop.Next = loop

	repeated := map[string]logs{
		"same text":            text("down"),
		"own name":             text(`cluster "cluster-#" in tenant-#: get tenant-#/cluster-#: down`),
		"derived name":         text("secret cluster-#-pull: down"),
		"local port":           text("read tcp 10.0.0.1:5000#->10.0.0.2:443: reset"),
		"request id":           text("StatusCode: 500, RequestID: 8f2c-11aa-#, down"),
		"name in message":      func(log logr.Logger, i int) { log.Error(nil, fmt.Sprint("failed cluster-", i)) },
		"name in field":        field("key", func(i int) any { return fmt.Sprintf("tenant-%d/cluster-%[1]d", i) }),
		"trace id":             field("trace_id", func(i int) any { return i }),
		"equal pointees":       field("detail", func(int) any { return &detail{new(int)} }),
		"equal maps":           field("labels", func(int) any { return map[string]int{"a": 1, "b": 2, "c": 3, "d": 4} }),
		"cycle":                field("detail", func(int) any { return loop }),
		"panicking method":     field("detail", func(int) any { return panicky{} }),
		"name after a newline": text("one\ncluster-#: down"),
		"attached map": func(log logr.Logger, i int) {
			log.WithValues("m", map[string]any{"of": fmt.Sprint("cluster-", i)}).Error(errDown, "failed")
		},
		"nil pointer": field("detail", func(int) any { return (*terse)(nil) }),
		"slog":        func(log logr.Logger, _ int) { slog.New(logr.ToSlogHandler(log)).Error("failed", "err", errDown) },
		"the object itself": field("cluster", func(i int) any {
			meta := metav1.ObjectMeta{Namespace: fmt.Sprint("tenant-", i), Name: fmt.Sprint("cluster-", i), UID: uuid.NewUUID()}
			return &metav1.PartialObjectMetadata{ObjectMeta: meta}
		}),
	}
	written := map[string]logs{
		"status":      text("status 50#"),
		"host":        text("dial tcp 10.0.0.#:443: refused"),
		"remote port": text("read tcp 10.0.0.1:50000->10.0.0.2:44#: reset"),
		"mapped port": text("cannot bind 0.0.0.0:808#->80/tcp"),
		"name or namespace": func(log logr.Logger, i int) {
			log.Error(errors.New([]string{"no cluster-0", "no tenant-1"}[i]), "failed")
		},
		"longer name":       text("needs cluster-#0"),
		"unlabelled id":     text("volume 8f2c11aa-0000-4000-8000-00000000000# is gone"),
		"end of long text":  text(strings.Repeat("x", 1<<16) + "#"),
		"verbose error":     func(log logr.Logger, i int) { log.Error(verboseErr{i}, "failed") },
		"message":           func(log logr.Logger, i int) { log.Error(errDown, fmt.Sprint("step ", i)) },
		"logger name":       func(log logr.Logger, i int) { log.WithName(fmt.Sprint(i)).Error(errDown, "failed") },
		"attached field":    func(log logr.Logger, i int) { log.WithValues("image", i).Error(errDown, "failed") },
		"attached name":     func(log logr.Logger, i int) { log.WithValues("name", fmt.Sprint("secret", i)).Error(errDown, "failed") },
		"another name":      field("name", func(i int) any { return fmt.Sprint("secret-", i) }),
		"another reference": field("secret", func(i int) any { return types.NamespacedName{Name: fmt.Sprint(i)} }),
		"controller":        field("controller", func(i int) any { return fmt.Sprint("cluster-", i) }),
		"changed pointee":   field("detail", func(i int) any { *shared = i; return detail{shared} }),
		"attached pointer":  func(log logr.Logger, i int) { log.WithValues("n", &i).Error(errDown, "failed") },
		"list of errors":    field("errors", func(i int) any { return []error{fmt.Errorf("code %d", i)} }),
		"split of a list":   field("list", func(i int) any { return [][]string{{"ab", "c"}, {"a", "bc"}}[i] }),
		"duration":          field("after", func(i int) any { return time.Duration(i) }),
		"nested Stringer":   field("detail", func(i int) any { return []terse{{i}} }),
		"zap marshaler":     field("detail", func(i int) any { return zapOnly{i} }),
		"info":              func(log logr.Logger, _ int) { log.Info("failed") },
		"slog group": func(log logr.Logger, i int) {
			slog.New(logr.ToSlogHandler(log)).With(slog.Group("g", "code", i)).Error("failed")
		},
	}
	for want, cases := range map[int]map[string]logs{1: repeated, 2: written} {
		for name, write := range cases {
			t.Run(name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					log, out := newLogger(throttle.Options{})
					for i := range 2 {
						write(reconciling(log, fmt.Sprint("tenant-", i), fmt.Sprint("cluster-", i)), i)
					}
					if got := len(out.entries(t)); got != want {
						t.Errorf("got %d lines, want %d:\n%.1000s", got, want, out)
					}
				})
			})
		}
	}
}

func TestANameAloneIsNotTheObject(t *testing.T) {
	log, out := newLogger(throttle.Options{})
	log.WithValues("name", "a").Error(errDown, "failed")
	log.WithValues("name", "b").Error(errDown, "failed")
	if got := len(out.entries(t)); got != 2 {
		t.Errorf("got %d lines, want 2", got)
	}
}

func TestTheObjectIsNotThePodThatTheRootLoggerNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, out := newLogger(throttle.Options{})
		log = log.WithValues("namespace", "operators", "name", "pod-0")
		for i := range 3 {
			reconciling(log, "prod", fmt.Sprint("cluster-", i)).Error(errDown, "failed")
		}
		if got := len(out.entries(t)); got != 1 {
			t.Errorf("got %d lines, want 1:\n%s", got, out)
		}
	})
}
