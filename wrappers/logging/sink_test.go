package logging

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"slices"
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

// plainSink hides the optional interfaces of a sink, and lets a logger named
// "loud" write at every level.
type plainSink struct {
	logr.LogSink
	loud bool
}

func (s plainSink) Enabled(level int) bool { return s.loud || s.LogSink.Enabled(level) }
func (s plainSink) WithValues(values ...any) logr.LogSink {
	return plainSink{s.LogSink.WithValues(values...), s.loud}
}
func (s plainSink) WithName(name string) logr.LogSink {
	return plainSink{s.LogSink.WithValues("named", name), name == "loud"}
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
	derived.WithName("loud").WithValues("k", 4).V(9).Info("verbose by name")
	derived.WithValues("attached", obj).Info("objects", "given", obj)

	func() { derived.WithCallDepth(1).WithValues("k", 5).Info("one up") }()
	func() {
		helper, log := derived.WithCallStackHelper()
		helper()
		log.Error(errDown, "from a helper")
	}()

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
}

func exerciseSlog(log logr.Logger) {
	s := slog.New(logr.ToSlogHandler(log.WithName("a").WithValues("k", 1)))
	s.Warn("warning", "k", 7)
	s.Debug("debug")
	s.With("a", 1, slog.Group("g", "d", time.Second)).WithGroup("h").With("b", 2).Error("grouped", "err", errDown)
}

func TestOutputIsUnchanged(t *testing.T) {
	for name, build := range map[string]func(io.Writer) logr.Logger{
		"zap":       zapWithCaller,
		"zap, used": func(w io.Writer) logr.Logger { return zapWithCaller(w).WithName("x").WithValues("y", 1).V(1) },
		"funcr":     funcrWithCaller,
		"slog": func(w io.Writer) logr.Logger {
			return logr.FromSlogHandler(slog.NewJSONHandler(w, &slog.HandlerOptions{AddSource: true}))
		},
		"plain": func(w io.Writer) logr.Logger {
			log := funcr.NewJSON(func(text string) { _, _ = fmt.Fprintln(w, text) }, funcr.Options{})
			return log.WithSink(plainSink{LogSink: log.GetSink()})
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { // for equal timestamps
				var want, got output
				for _, log := range []logr.Logger{build(&want), Wrap(throttle.Options{}, build(&got))} {
					exercise(log)
					exerciseSlog(log)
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
			exerciseSlog(late)
			exerciseSlog(ctrllog.Log)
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

// helperSink records the functions that mark themselves as helpers.
type helperSink struct {
	logr.LogSink
	marked *[]string
}

func (s helperSink) GetCallStackHelper() func() {
	return func() {
		pc, _, _, _ := runtime.Caller(1)
		*s.marked = append(*s.marked, runtime.FuncForPC(pc).Name())
	}
}

func TestFramesAreMarkedAsHelpers(t *testing.T) {
	var marked []string
	log := Wrap(throttle.Options{}, loggerOn(helperSink{funcrWithCaller(io.Discard).GetSink(), &marked})).WithName("a")
	log.Info("a")
	log.Error(errDown, "b")
	for _, want := range []string{"logr.Logger.Info", "(*sink).Info", "logr.Logger.Error", "(*sink).Error"} {
		if !slices.ContainsFunc(marked, func(name string) bool { return strings.HasSuffix(name, want) }) {
			t.Errorf("%s is not among the helpers %v", want, marked)
		}
	}
}

func TestDerivingCostsOneAllocation(t *testing.T) {
	log, _ := newLogger(throttle.Options{})
	values := []any{"a", 1, "b", 2, "c", 3}
	var derived logr.Logger
	for name, derive := range map[string]func(){
		"one pair":    func() { derived = log.WithValues(values[:2]...) },
		"three pairs": func() { derived = log.WithValues(values...); derived.V(5).Info("silent") },
		"name":        func() { derived = log.WithName("a") },
	} {
		if got := testing.AllocsPerRun(100, derive); got > 1 {
			t.Errorf("%s: %v allocations", name, got)
		}
	}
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
