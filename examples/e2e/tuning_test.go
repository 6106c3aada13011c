//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// TestTuning follows the ConfigMap on a leader and a standby.
func TestTuning(t *testing.T) {
	t.Parallel()
	s, r := startAPIServer(t), startRegistry(t)

	t.Log("Without the permission, the operator works with the settings that it started with.")
	var role rbacv1.Role
	s.get("fleet-operator", &role)
	granted := slices.Clone(role.Rules)
	role.Rules = slices.DeleteFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Resources, "configmaps") })
	must(t, s.Update(t.Context(), &role))
	replicas := []*operator{startOperator(s, r, "--throttle-max-concurrent=7"), startOperator(s, r, "--throttle-max-concurrent=7")}
	waitForCap := func(n int) {
		t.Helper()
		for _, o := range replicas {
			waitFor(t, "the cap to change", func() bool { return o.status().MaxConcurrent == n })
		}
	}
	s.createClusters(r, "prod", 3)
	s.waitForFinished(3)
	for _, o := range replicas {
		waitFor(t, "the complaint", func() bool { return strings.Contains(o.log(), "Cannot follow the throttle's ConfigMap") })
	}
	waitForCap(7)

	t.Log("Once it is granted, both replicas follow.")
	role.Rules = granted
	must(t, s.Update(t.Context(), &role))
	waitForCap(20)

	t.Log("A bad edit changes nothing, and one Event says why.")
	s.setCap("plenty")
	waitFor(t, "the Event", func() bool { return len(s.warnings()) > 0 })
	waitForCap(20)
	s.setCap("3")
	waitForCap(3)
	if got := s.warnings(); len(got) != 1 || !strings.Contains(got[0], `THROTTLE_MAX_CONCURRENT: bad value "plenty"`) {
		t.Errorf("the warnings are %q, want one that names the value", got)
	}

	t.Log("Deleting the ConfigMap restores the flag's value.")
	var configMap corev1.ConfigMap
	s.get("fleet-throttle", &configMap)
	must(t, s.Delete(t.Context(), &configMap))
	waitForCap(7)
	for _, o := range replicas {
		if n := strings.Count(o.log(), "forbidden"); n != 1 {
			t.Errorf("%d lines say that something is forbidden, want 1:\n%s", n, o.log())
		}
	}
}

// warnings returns the messages of the Warning Events on the throttle's ConfigMap.
func (s *apiServer) warnings() (messages []string) {
	s.t.Helper()
	var events corev1.EventList
	must(s.t, s.List(s.t.Context(), &events, client.InNamespace(systemNamespace), client.MatchingFields{
		"involvedObject.kind": "ConfigMap", "involvedObject.name": "fleet-throttle", "type": corev1.EventTypeWarning,
	}))
	for _, e := range events.Items {
		messages = append(messages, e.Message)
	}
	return messages
}
