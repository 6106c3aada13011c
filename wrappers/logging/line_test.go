package logging

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// objectRef has the shape and the methods of what klog.KObj returns.
type objectRef struct{ Name, Namespace string }

func (r objectRef) String() string  { return r.Namespace + "/" + r.Name }
func (r objectRef) MarshalLog() any { return struct{ Name, Namespace string }(r) }

func TestObjectFieldsCollapseAFleetsErrors(t *testing.T) {
	const machines = 90
	for kind, refer := range map[string]func(namespace, name string) any{
		"reference":       func(namespace, name string) any { return objectRef{name, namespace} },
		"namespaced name": func(namespace, name string) any { return types.NamespacedName{Namespace: namespace, Name: name} },
		"object":          func(namespace, name string) any { return &metav1.ObjectMeta{Namespace: namespace, Name: name} },
		"key":             func(namespace, name string) any { return namespace + "/" + name },
		"name":            func(_, name string) any { return name },
	} {
		for _, c := range []struct {
			keys  []string
			lines int
		}{
			{nil, machines},
			{[]string{"Cluster"}, machines},
			{[]string{"Cluster", "MachineSet", "Node"}, 2},
		} {
			synctest.Test(t, func(t *testing.T) {
				log, out := newLogger(throttle.Options{})
				for _, key := range c.keys {
					log = WithObjectFields(log, key)
				}
				for i := range machines {
					namespace, cluster := fmt.Sprint("tenant", i%7), fmt.Sprint("c", i)
					set, node := fmt.Sprint(cluster, "-md", i), fmt.Sprint("ip", i)
					reconciling(log, namespace, set+"-abcde").
						WithValues("Cluster", refer(namespace, cluster), "MachineSet", refer(namespace, set)).
						Error(fmt.Errorf("scaling %s of %s/%s: timeout", set, namespace, cluster), "Failed", "Node", node)
				}
				pass(time.Hour)
				entries := out.entries(t)
				if len(entries) != c.lines || errorsIn(entries) != machines {
					t.Fatalf("%s, keys %q: %d lines for %d errors, want %d for %d", kind, c.keys, len(entries), errorsIn(entries), c.lines, machines)
				}
				if !strings.Contains(out.String(), `"Node":"ip0"`) || c.lines == 2 && strings.Contains(out.String(), `"Node":"ip1"`) {
					t.Errorf("%s: a full line should have its Node, and a count none:\n%.1000s", kind, out)
				}
			})
		}
	}
}

func TestObjectFieldsKeepCausesApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plain, out := newLogger(throttle.Options{})
		log := WithObjectFields(plain.WithName("capi"), "Cluster")
		log.Error(errDown, "Failed", "Cluster", "a", "zone", "east")
		log.Error(errDown, "Failed", "Cluster", "b", "zone", "west")
		log.Error(fmt.Errorf("denied"), "Failed", "Cluster", "c", "zone", "west")
		plain.Error(errDown, "Failed", "Cluster", "d") // the logger that it came from is unchanged
		plain.Error(errDown, "Failed", "Cluster", "e")
		if entries := out.entries(t); len(entries) != 5 || entries[0].Logger != "capi" {
			t.Errorf("want five lines, the first from capi:\n%s", out)
		}
	})
}

func TestObjectFieldsGiveTheSamplesWhenNothingElseDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := new(output)
		log := WithObjectFields(zap.New(zap.WriteTo(out)), "Cluster") // not wrapped before
		for _, cluster := range []any{"ns/a", "ns/b", nil, (*metav1.ObjectMeta)(nil), 7, objectRef{"c", "ns"}} {
			log.Error(errDown, "Failed", "Cluster", cluster)
		}
		pass(time.Hour)
		entries := out.entries(t)
		if len(entries) != 2 || entries[1].Repeats != 5 || !slices.Equal(entries[1].Objects, []string{"ns/b", "ns/c"}) {
			t.Errorf("want one line, and a count of five that names b and c:\n%s", out)
		}
	})
}

func TestObjectFieldsOnALoggerThatDiscards(t *testing.T) {
	if log := WithObjectFields(logr.Discard(), "Cluster"); log.GetSink() != nil {
		t.Error("the logger no longer discards")
	}
}

// likeClusterAPI attaches what Cluster API's controllers do, which is no namespace and no name.
func likeClusterAPI(log logr.Logger, machine objectRef) logr.Logger {
	return log.WithValues("Pod", objectRef{"manager", "capi-system"}).
		WithValues("controller", "machine", "controllerGroup", "cluster.x-k8s.io", "controllerKind", "Machine").
		WithValues("Machine", machine).WithValues("reconcileID", "id-"+machine.Name)
}

func TestObjectsThatALoggerNamesByKindNeedNoOption(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, out := newLogger(throttle.Options{})
		for i := range 90 {
			namespace, cluster := fmt.Sprint("tenant", i%7), fmt.Sprint("c", i)
			machine := objectRef{cluster + "-abcde", namespace}
			likeClusterAPI(log, machine).
				WithValues("Cluster", types.NamespacedName{Namespace: namespace, Name: cluster}).
				WithValues("MachineSet", &metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("set", i)}).
				Error(fmt.Errorf("draining %s of %s: timeout", machine, cluster), "Reconciler error")
		}
		pass(time.Hour)
		entries, want := out.entries(t), []string{"tenant1/c1-abcde", "tenant2/c2-abcde", "tenant3/c3-abcde"}
		if len(entries) != 2 || entries[1].Repeats != 89 || !slices.Equal(entries[1].Objects, want) {
			t.Errorf("want one line, and a count of 89 that names Machines:\n%.2000s", out)
		}
	})
}

func TestOtherFieldsOfSuchALoggerKeepCausesApart(t *testing.T) {
	for field, fail := range map[string]func(log logr.Logger, value string){
		"an object on the line": func(log logr.Logger, v string) { log.Error(errDown, "Failed", "Secret", objectRef{v, "ns"}) },
		"a key that is no kind": func(log logr.Logger, v string) {
			log.WithValues("missing", objectRef{v, "ns"}).Error(errDown, "Failed")
		},
		"a value that is no object": func(log logr.Logger, v string) { log.WithValues("URL", v).Error(errDown, "Failed") },
	} {
		synctest.Test(t, func(t *testing.T) {
			log, out := newLogger(throttle.Options{})
			fail(likeClusterAPI(log, objectRef{"a", "ns"}), "east")
			fail(likeClusterAPI(log, objectRef{"b", "ns"}), "west")
			if len(out.entries(t)) != 2 {
				t.Errorf("%s: want two lines:\n%s", field, out)
			}
		})
	}
}
