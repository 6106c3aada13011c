//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/reconcilethrottle/reconcile-throttle/examples/operator/api/v1alpha1"
)

const (
	// allowedDelay is how much later than in stock a change may be dealt with.
	allowedDelay = 10 * time.Second
	// The outage has lasted intoOutage when the tenants make their changes, and goes on for at most restOfOutage.
	intoOutage, restOfOutage = 20 * time.Second, time.Minute

	// signedIn is the namespace whose scans use a credential. Each credential's Secret is named after its user.
	signedIn         = "gamma"
	oldUser, newUser = "old", "new"
)

// TestOneRegistryOut runs a controller that is shaped like Flux's image-reflector, with and
// without the library, on Clusters of two registries. One registry refuses everything, and the
// other refuses one credential. Work that shares neither trouble must not wait for it.
//
// Each run has its own servers. They run at the same time, so that whatever else the
// machine does slows both.
func TestOneRegistryOut(t *testing.T) {
	stock, wrapped := prepareOutage(t), prepareOutage(t)
	both := []*outageRun{stock, wrapped}
	stock.start("--unthrottled")
	wrapped.start("--throttle-workers=4") // the Deployment asks for 10
	allReady := func() bool { return stock.allReady() && wrapped.allReady() }
	waitFor(t, "the first scans", allReady)

	t.Log("One registry goes out, a credential is spent, and every Cluster gets a new release.")
	for _, run := range both {
		run.beginTrouble()
	}
	poll(t, intoOutage, func() bool {
		stock.watch()
		wrapped.watch()
		return false
	})

	t.Log("A Cluster is created, one is deleted, and the credential is replaced.")
	for _, run := range both {
		run.makeChanges()
	}
	poll(t, restOfOutage, func() bool { return stock.watch()+wrapped.watch() == 0 })
	for name, got := range wrapped.changes {
		want := stock.changes[name]
		if !want.done {
			t.Errorf("%s: stock is not done after %.1f s, so there is nothing to compare", name, want.took.Seconds())
		} else if !got.done || got.took > want.took+allowedDelay {
			t.Errorf("%s: %.1f s (done: %t), want at most %v more than stock's %.1f s", name, got.took.Seconds(), got.done, allowedDelay, want.took.Seconds())
		}
	}

	t.Log("The outage ends, and no scan is lost.")
	for _, run := range both {
		run.endOutage()
	}
	if !t.Failed() {
		waitFor(t, "every Cluster to be Ready", allReady)
	}
	stock.report("Stock")
	wrapped.report("Wrapped")
	if got, most := len(wrapped.failures()), len(stock.failures()); got > most {
		t.Errorf("%d Clusters were marked failed, want at most stock's %d", got, most)
	}
}

// outageRun is one operator with its fleet, and the changes whose times are compared.
type outageRun struct {
	*apiServer
	healthy, troubled *registry
	operator          *operator
	failures          func() map[string]string
	endOutage         func()
	fleet             []*v1alpha1.Cluster
	changes           map[string]*change
}

// A change to a Cluster is done once the Cluster is Ready with it, or gone.
type change struct {
	kind    string
	cluster *v1alpha1.Cluster
	made    time.Time
	took    time.Duration // so far, unless it is done
	done    bool
}

const (
	released = "released"
	created  = "created"
	deleted  = "deleted"
	replaced = "given a new credential"
)

func prepareOutage(t *testing.T) *outageRun {
	t.Helper()
	run := &outageRun{apiServer: startLenientAPIServer(t), healthy: startRegistry(t), troubled: startRegistry(t), changes: map[string]*change{}}
	run.failures = run.watchFailures()
	for _, namespace := range []string{"alpha", "beta", signedIn} {
		must(t, run.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}))
	}
	run.createCredentials(signedIn, oldUser, newUser)
	// Stock's workers sleep for 4 s over each refused Cluster. With more of those, it would be too easy to match.
	for i := range 4 {
		run.add(signedIn, fmt.Sprint("private-", i), run.healthy, oldUser)
		for _, namespace := range []string{"alpha", "beta"} {
			run.add(namespace, fmt.Sprint("troubled-", i), run.troubled, "")
			run.add(namespace, fmt.Sprint("healthy-", 2*i), run.healthy, "")
			run.add(namespace, fmt.Sprint("healthy-", 2*i+1), run.healthy, "")
		}
	}
	return run
}

// createCredentials makes a Secret for each user, and lets the operator get them.
func (s *apiServer) createCredentials(namespace string, users ...string) {
	s.t.Helper()
	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: namespace, Name: name} }
	for _, user := range users {
		must(s.t, s.Create(s.t.Context(), &corev1.Secret{
			ObjectMeta: named(user), Type: corev1.SecretTypeBasicAuth,
			StringData: map[string]string{corev1.BasicAuthUsernameKey: user, corev1.BasicAuthPasswordKey: "fake"},
		}))
	}
	const role = "pull-secrets"
	must(s.t, s.Create(s.t.Context(), &rbacv1.Role{
		ObjectMeta: named(role),
		Rules:      []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: users, Verbs: []string{"get"}}},
	}))
	must(s.t, s.Create(s.t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: named(role),
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: role},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: systemNamespace, Name: s.pod.ServiceAccountName}},
	}))
}

func (run *outageRun) add(namespace, name string, r *registry, pullSecret string) *v1alpha1.Cluster {
	run.t.Helper()
	c := &v1alpha1.Cluster{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       v1alpha1.ClusterSpec{ReleaseImage: r.imageIn(repository)(version(0)), PullSecret: pullSecret},
	}
	must(run.t, run.Create(run.t.Context(), c))
	run.fleet = append(run.fleet, c)
	return c
}

func (run *outageRun) start(flag string) {
	run.t.Helper()
	// The operator trusts one file. nginx has read it already.
	var certificates []byte
	for _, r := range []*registry{run.healthy, run.troubled} {
		certificate, err := os.ReadFile(r.certFile())
		must(run.t, err)
		certificates = append(certificates, certificate...)
	}
	must(run.t, os.WriteFile(run.healthy.certFile(), certificates, 0o600))
	run.operator = startOperator(run.apiServer, run.healthy, "--scan", flag)
}

func (run *outageRun) isTroubled(c *v1alpha1.Cluster) bool {
	return strings.HasPrefix(c.Spec.ReleaseImage, run.troubled.host+"/")
}

func (run *outageRun) beginTrouble() {
	run.endOutage = run.troubled.refuseAll(withoutHint)
	run.healthy.write("spent-"+oldUser, nil)
	for _, c := range run.fleet {
		run.edit(c, func() { c.Spec.ReleaseImage = strings.TrimSuffix(c.Spec.ReleaseImage, version(0)) + version(1) })
		if !run.isTroubled(c) && c.Namespace != signedIn {
			run.time(released, c)
		}
	}
}

func (run *outageRun) makeChanges() {
	run.time(created, run.add("alpha", "latecomer", run.healthy, ""))

	// A deletion calls no registry, so it is compared although its Cluster's is out.
	i := slices.IndexFunc(run.fleet, run.isTroubled)
	must(run.t, run.Delete(run.t.Context(), run.fleet[i]))
	run.time(deleted, run.fleet[i])
	run.fleet = slices.Delete(run.fleet, i, i+1)

	for _, c := range run.fleet {
		if c.Namespace == signedIn {
			run.edit(c, func() { c.Spec.PullSecret = newUser })
			run.time(replaced, c)
		}
	}
}

func (run *outageRun) edit(c *v1alpha1.Cluster, edit func()) {
	run.t.Helper()
	patch := client.MergeFrom(c.DeepCopy())
	edit()
	must(run.t, run.Patch(run.t.Context(), c, patch))
}

func (run *outageRun) time(kind string, c *v1alpha1.Cluster) {
	run.changes[c.Namespace+"/"+c.Name+", "+kind] = &change{kind: kind, cluster: c, made: time.Now()}
}

// watch brings the changes' times up to date, and counts those that are not done.
func (run *outageRun) watch() (left int) {
	run.operator.mustBeRunning()
	for _, change := range run.changes {
		if change.done {
			continue
		}
		exists, ready := run.lookUp(change.cluster)
		change.took, change.done = time.Since(change.made), ready
		if change.kind == deleted {
			change.done = !exists
		}
		if !change.done {
			left++
		}
	}
	return left
}

// lookUp reports whether a Cluster exists, and whether it is Ready with the spec that c has.
func (run *outageRun) lookUp(c *v1alpha1.Cluster) (exists, ready bool) {
	run.t.Helper()
	var now v1alpha1.Cluster
	err := run.informers.Get(run.t.Context(), client.ObjectKeyFromObject(c), &now)
	must(run.t, client.IgnoreNotFound(err))
	condition := meta.FindStatusCondition(now.Status.Conditions, v1alpha1.ConditionReady)
	if condition == nil {
		return err == nil, false
	}
	return true, condition.Status == metav1.ConditionTrue && condition.ObservedGeneration == c.Generation
}

func (run *outageRun) allReady() bool {
	run.operator.mustBeRunning()
	return !slices.ContainsFunc(run.fleet, func(c *v1alpha1.Cluster) bool {
		_, ready := run.lookUp(c)
		return !ready
	})
}

func (run *outageRun) report(name string) {
	run.t.Helper()
	slowest := map[string]float64{}
	for _, change := range run.changes {
		slowest[change.kind] = max(slowest[change.kind], change.took.Seconds())
	}
	run.t.Logf("%s: the slowest new release took %.1f s, the creation %.1f s, the deletion %.1f s and the slowest new credential %.1f s. "+
		"%d Clusters were marked failed, and %d requests got 429.", name, slowest[released], slowest[created], slowest[deleted], slowest[replaced],
		len(run.failures()), run.healthy.traffic().refused()+run.troubled.traffic().refused())
	if run.healthy.traffic().refused() == 0 || run.troubled.traffic().refused() == 0 {
		run.t.Errorf("%s: a registry refused nothing, so the test proves nothing", name)
	}
}
