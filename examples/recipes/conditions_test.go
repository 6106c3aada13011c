package recipes

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

func validImage(ctx context.Context, err error) metav1.Condition {
	valid := metav1.Condition{Type: "ValidImage"}
	switch {
	case err == nil:
		valid.Status = metav1.ConditionTrue
		valid.Reason = "Found"
	case throttle.Note(ctx, err): // the key will run again by itself
		valid.Status = metav1.ConditionUnknown
		valid.Reason = "Waiting"
	default:
		valid.Status = metav1.ConditionFalse
		valid.Reason = "Invalid"
		valid.Message = err.Error()
	}
	return valid
}

func TestASwallowedRefusalIsAWaitAndRunsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answers := []error{errRefusedForAnHour, errors.New("manifest unknown")}
		var mu sync.Mutex
		var reasons []string
		start(t, newThrottle(t, throttle.Options{}), "cluster", func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
			mu.Lock()
			defer mu.Unlock()
			reasons = append(reasons, validImage(ctx, answers[len(reasons)]).Reason)
			return ctrl.Result{}, nil
		}, requests("prod"))

		time.Sleep(2 * time.Hour)
		mu.Lock()
		defer mu.Unlock()
		if want := []string{"Waiting", "Invalid"}; !slices.Equal(reasons, want) {
			t.Errorf("the reasons were %v, want %v", reasons, want)
		}
	})
}
