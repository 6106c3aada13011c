package logging

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	uberzap "go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

func zapWithCaller(w io.Writer) logr.Logger {
	return zap.New(zap.WriteTo(w), zap.RawZapOpts(uberzap.AddCaller()), zap.StacktraceLevel(uberzap.FatalLevel))
}

func funcrWithCaller(w io.Writer) logr.Logger {
	return funcr.NewJSON(func(text string) { _, _ = fmt.Fprintln(w, text) }, funcr.Options{LogCaller: funcr.All, Verbosity: 1})
}

// exercise uses every method of a logger.
func exercise(log logr.Logger) {
	obj := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "a", UID: "1"}}
	log.Info("root")
	log.WithValues().Error(nil, "no error")

	derived := log.WithName("a").WithValues("k", 1).WithName("b").WithValues("k", 2, "ref", types.NamespacedName{Name: "a"})
	derived.WithValues("sibling", 1).Info("%s \"text\"\n", "k", 3)
	derived.WithValues("a", 1, "b", 2, "c", 3, "d", nil).Error(errDown, "long list")
	runtime.GC()
	derived.V(1).Info("verbose")
	derived.V(9).Info("silent")
	derived.WithValues("attached", obj).Info("objects", "given", obj)

	func() { derived.WithCallDepth(1).WithValues("k", 5).Info("one up") }()

	for _, malformed := range [][]any{{"odd"}, {"k", 1, "odd"}, {1, 2}, {uberzap.Int("k", 1)}} {
		after := derived.WithValues(malformed...)
		derived.Error(errDown, "malformed", malformed...)
		after.WithValues("k", 6).Info("after malformed")
		after.Error(errDown, "after malformed")
	}

	list := []any{"k", "before"}
	reused := log.WithValues(list...)
	list[1] = "after"
	reused.Info("list reused")

	labels, ports, n := map[string]string{"k": "before"}, []int{1}, 1
	for _, value := range []any{labels, ports, &n, detail{&n}, [1]any{&n}, obj} {
		labels["k"], ports[0], n, obj.Name = "before", 1, 1, "before"
		attached := derived.WithValues("changes", value).WithName("c").WithValues("k", 7)
		labels["k"], ports[0], n, obj.Name = "after", 2, 2, "after"
		attached.Info("value changed")
	}
}

func TestOutputIsUnchanged(t *testing.T) {
	for name, build := range map[string]func(io.Writer) logr.Logger{
		"zap":       zapWithCaller,
		"zap, used": func(w io.Writer) logr.Logger { return zapWithCaller(w).WithName("x").WithValues("y", 1).V(1) },
		"funcr":     funcrWithCaller,
		"slog": func(w io.Writer) logr.Logger {
			return logr.FromSlogHandler(slog.NewJSONHandler(w, &slog.HandlerOptions{AddSource: true}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { // for equal timestamps
				var want, got output
				for _, log := range []logr.Logger{build(&want), Wrap(throttle.Options{}, build(&got))} {
					exercise(log)
				}
				sameLines(t, got.String(), want.String())
			})
		})
	}
}

func sameLines(t *testing.T, got, want string) {
	t.Helper()
	g, w := strings.Split(got, "\n"), strings.Split(want, "\n")
	for i := range min(len(g), len(w)) {
		if g[i] != w[i] {
			t.Fatalf("line %d:\n got %s\nwant %s", i+1, g[i], w[i])
		}
	}
	if len(g) != len(w) || len(w) < 10 {
		t.Fatalf("got %d lines, want %d", len(g), len(w))
	}
}

// SetLogger works once in a process, so each arrangement gets its own.
func TestThroughSetLogger(t *testing.T) {
	const variable = "LOGGING_TEST_WRAP"
	if where := os.Getenv(variable); where != "" {
		synctest.Test(t, func(*testing.T) {
			base, early := zapWithCaller(os.Stdout), ctrllog.Log.WithName("early").WithValues("k", 0)
			if where == "beneath" {
				base = Wrap(throttle.Options{}, base)
			}
			ctrllog.SetLogger(base)
			late := ctrllog.Log.WithName("late")
			global := ctrllog.Log
			if where == "above" {
				early, late, global = Wrap(throttle.Options{}, early), Wrap(throttle.Options{}, late), Wrap(throttle.Options{}, global)
			}
			for _, log := range []logr.Logger{early, late, global} {
				exercise(log)
			}
		})
		return
	}
	run := func(where string) string {
		cmd := exec.Command(os.Args[0], "-test.run=^TestThroughSetLogger$")
		cmd.Env = append(os.Environ(), variable+"="+where)
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		logged, _, _ := strings.Cut(string(out), "PASS")
		return logged
	}
	want := run("nowhere")
	sameLines(t, run("beneath"), want)
	sameLines(t, run("above"), want)
}

func TestAttachedValueMayChangeWhileErrorsAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, out := newLogger(throttle.Options{})
		labels := map[string]int{"n": 0}
		log = log.WithValues("labels", labels)
		for range 5 {
			labels["n"]++
			log.Error(errDown, "failed")
		}
		pass(time.Hour)
		if entries := out.entries(t); len(entries) != 2 || entries[1].Repeats != 4 || !strings.Contains(out.String(), `{"n":0}`) {
			t.Errorf("want one line with the map as it was, and a count of 4:\n%s", out)
		}
	})
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // a sync.Pool survives one collection
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestKeptContextPinsNoBuffer(t *testing.T) {
	const zapBuffer = 1024
	log := New(throttle.Options{}, zap.WriteTo(io.Discard))
	kept := make([]context.Context, 2000)
	before := liveHeap()
	for i := range kept {
		log := reconciling(log, "ns", fmt.Sprint("cluster-", i))
		kept[i] = logr.NewContext(context.Background(), log)
		log.Info("reconciled")
	}
	each := (liveHeap() - before) / int64(len(kept))
	t.Logf("a kept context pins %d bytes", each)
	if each >= zapBuffer {
		t.Error("that is enough for a zap buffer")
	}
	runtime.KeepAlive(kept)
}
