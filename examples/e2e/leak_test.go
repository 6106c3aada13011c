//go:build e2e

package e2e

import (
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// TestOperatorKeepsNoContexts edits a few Clusters again and again. A context that was kept
// for each reconcile would be in the gauge after the next collection.
func TestOperatorKeepsNoContexts(t *testing.T) {
	t.Parallel()
	const clusters, reconciles = 10, 600
	length := 15 * time.Second
	if os.Getenv("E2E_LONG") != "" {
		length = 6 * time.Minute // long enough for a leak to be logged
	}
	s, r := startAPIServer(t), startRegistry(t)
	s.createClusters(r, "prod", clusters)
	// This makes the collector run often.
	s.pod.Containers[0].Env = append(s.pod.Containers[0].Env, corev1.EnvVar{Name: "GOGC", Value: "10"})
	o := startOperator(s, r)
	s.waitForFinished(clusters)

	all, most := s.clusters(), 0
	for i := range reconciles {
		edited := all[i%clusters].DeepCopy()
		patch := `{"spec":{"releaseImage":"` + r.imageIn(repository)(version(i+1)) + `"}}`
		must(t, s.Patch(t.Context(), edited, client.RawPatch(types.MergePatchType, []byte(patch))))
		time.Sleep(length / reconciles)
		if i%10 == 0 {
			most = max(most, o.metric("reconcile_throttle_live_contexts"))
		}
	}
	ran := o.metric("controller_runtime_reconcile_total")
	t.Logf("At most %d contexts were live, of %d reconciles.", most, ran)
	if ran < reconciles/2 || most > ran/10 || strings.Contains(o.log(), "leak") {
		t.Errorf("%d contexts were live after %d reconciles, or the log tells of a leak:\n%s", most, ran, o.log())
	}
	o.checkQuiet()
}
