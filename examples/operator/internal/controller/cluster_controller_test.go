package controller

import (
	"errors"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
	"github.com/reconcilethrottle/reconcile-throttle/examples/operator/api/v1alpha1"
	"github.com/reconcilethrottle/reconcile-throttle/examples/operator/internal/release"
)

func TestAWaitIsNeverAFailure(t *testing.T) {
	refused := errors.New("reading the manifest: TOOMANYREQUESTS: too many requests")
	cluster := &v1alpha1.Cluster{}
	for _, step := range []struct {
		what       string
		generation int64
		err        error
		status     metav1.ConditionStatus
		reason     string
	}{
		{"the registry refuses", 1, refused, metav1.ConditionUnknown, v1alpha1.ReasonWaiting},
		{"the library holds the call back", 1, &breaker.RefusedError{}, metav1.ConditionUnknown, v1alpha1.ReasonWaiting},
		{"the image is found", 1, nil, metav1.ConditionTrue, v1alpha1.ReasonResolved},
		{"a ready cluster is refused", 1, refused, metav1.ConditionTrue, v1alpha1.ReasonResolved},
		{"it is edited, and refused", 2, refused, metav1.ConditionUnknown, v1alpha1.ReasonWaiting},
		{"the image is missing", 2, errors.New("MANIFEST_UNKNOWN"), metav1.ConditionFalse, v1alpha1.ReasonLookupFailed},
	} {
		cluster.Generation = step.generation
		recordLookup(cluster, release.Info{}, step.err)
		if got := cluster.Status.Conditions[0]; got.Status != step.status || got.Reason != step.reason {
			t.Errorf("%s: Ready is %s (%s), want %s (%s)", step.what, got.Status, got.Reason, step.status, step.reason)
		}
	}
}
