package tuning

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	eventTimeout = 5 * time.Second
	maxMessage   = 1024 // bytes, as in the events.k8s.io API
)

// An outcome is what became of an edit, in the terms of an Event.
type outcome struct{ kind, reason, message string }

// record writes an Event on the ConfigMap. Its name comes from the edit and the outcome, so all the
// replicas together write one, and the verb create is enough.
func (f *follower) record(ctx context.Context, c *corev1.ConfigMap, o outcome) {
	id := sha256.Sum256(fmt.Appendf(nil, "%s %s %s", c.UID, c.ResourceVersion, o.message))
	now := metav1.Now()
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("throttle-settings.%x", id[:8])},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: "v1", Kind: "ConfigMap",
			Namespace: c.Namespace, Name: c.Name, UID: c.UID, ResourceVersion: c.ResourceVersion,
		},
		Type:           o.kind,
		Reason:         o.reason,
		Message:        strings.ToValidUTF8(o.message[:min(len(o.message), maxMessage)], ""),
		Source:         corev1.EventSource{Component: "reconcile-throttle"},
		FirstTimestamp: now,
		LastTimestamp:  now,
		Count:          1,
	}
	ctx, cancel := context.WithTimeout(ctx, eventTimeout)
	defer cancel()
	_, err := f.client.Events(c.Namespace).Create(ctx, event, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		f.log.Info("Cannot write an Event on the throttle's ConfigMap", "cause", err.Error())
	}
}
