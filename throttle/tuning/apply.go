package tuning

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
)

func (f *follower) added(ctx context.Context, c *corev1.ConfigMap, atStart bool) {
	if atStart {
		// That request was for an earlier process, and would undo a cooldown read from a Lease.
		f.lastReset = c.Annotations[f.opts.ResetAnnotation]
	}
	result := f.apply(c)
	f.resetIfAsked(c)
	if !atStart || result.kind == corev1.EventTypeWarning {
		f.record(ctx, c, result)
	}
}

func (f *follower) updated(ctx context.Context, before, after *corev1.ConfigMap) {
	if maps.Equal(before.Data, after.Data) && maps.EqualFunc(before.BinaryData, after.BinaryData, slices.Equal) {
		f.resetIfAsked(after)
		return
	}
	f.added(ctx, after, false)
}

func (f *follower) deleted() {
	if err := f.throttle.Update(f.base); err != nil {
		f.log.Error(err, "Cannot return to the settings that the process started with")
		return
	}
	f.log.Info("The throttle's ConfigMap was deleted, so the settings are those that the process started with")
}

// apply puts all of a ConfigMap's settings in force, or none.
func (f *follower) apply(c *corev1.ConfigMap) outcome {
	variables, ignored, err := readKeys(c)
	if err == nil {
		err = f.update(variables)
	}
	if err != nil {
		f.log.Error(err, "The throttle's ConfigMap is invalid, so the settings stay as they are")
		return outcome{corev1.EventTypeWarning, "InvalidSettings", "The settings stay as they were: " + err.Error()}
	}
	if len(ignored) > 0 {
		f.log.Info("Applied the throttle's settings, and ignored some keys", "ignored", ignored)
		return outcome{corev1.EventTypeWarning, "UnknownSettings", "Applied the settings, but ignored " + strings.Join(ignored, ", ")}
	}
	f.log.Info("Applied the throttle's settings")
	return outcome{corev1.EventTypeNormal, "Applied", "Applied the settings"}
}

func (f *follower) update(variables map[string]string) error {
	options, err := f.base.WithData(variables)
	if err != nil {
		return err
	}
	return f.throttle.Update(options)
}

func (f *follower) resetIfAsked(c *corev1.ConfigMap) {
	request := c.Annotations[f.opts.ResetAnnotation]
	if request == f.lastReset {
		return
	}
	f.lastReset = request
	words := strings.Fields(request)
	// This is no Event, because a standby replica has called no upstream and so knows none.
	if len(words) > 0 && !f.throttle.Reset(words[0]) {
		var known []string
		for _, u := range f.throttle.Status().Upstreams {
			known = append(known, u.Name)
		}
		name := names.Clean(words[0])
		f.log.Info("There is no such upstream to reset", "upstream", name, "nearest", names.Nearest(name, known))
	}
}
