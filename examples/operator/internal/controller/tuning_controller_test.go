package controller

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

func TestOnlyANewRequestResetsAnUpstream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		th, err := throttle.New(throttle.Options{Registerer: prometheus.NewRegistry()})
		if err != nil {
			t.Fatal(err)
		}
		ctx := logr.NewContext(t.Context(), logr.Discard())
		r := &TuningReconciler{Throttle: th}
		for _, step := range []struct {
			what, request string
			freed         bool
		}{
			{"a request from before the start", "quay.io 1", false},
			{"a new request", "quay.io 2", true},
			{"an edit of something else", "quay.io 2", false},
			{"a request for another upstream", "ghcr.io 3", false},
			{"the annotation's removal", "", false},
			{"a request with no time", "quay.io", true},
		} {
			_ = th.Do(ctx, "quay.io", func(context.Context) error { return errors.New("429 Too Many Requests, retry after 3600s") })
			r.resetIfAsked(ctx, step.request)
			err := th.Do(ctx, "quay.io", func(context.Context) error { return nil })
			if freed := err == nil; freed != step.freed {
				t.Errorf("after %s a call returns %v, want freed to be %v", step.what, err, step.freed)
			}
		}
	})
}
