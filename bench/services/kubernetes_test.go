package services

import (
	"context"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// apiServer sheds the requests that admit turns down, in plain text and with a
// Retry-After. A disruption budget blocks every eviction.
func apiServer(retryAfter time.Duration, admit func() bool) model {
	encoder := scheme.Codecs.EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), corev1.SchemeGroupVersion)
	return func(w http.ResponseWriter, r *http.Request) bool {
		set(w, "Audit-Id", "1")
		switch {
		case !strings.HasPrefix(r.Header.Get("Accept"), runtime.ContentTypeProtobuf):
			answer(w, http.StatusNotAcceptable, "text/plain", "this model speaks only protobuf")
		case !admit():
			set(w, "Retry-After", seconds(retryAfter))
			answer(w, http.StatusTooManyRequests, "text/plain", "Too many requests, please try again later.\n")
			return true
		case strings.HasSuffix(r.URL.Path, "/eviction"):
			status := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0).ErrStatus
			status.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause}}
			answer(w, http.StatusTooManyRequests, runtime.ContentTypeProtobuf, string(must(runtime.Encode(encoder, &status))))
		default:
			answer(w, http.StatusOK, runtime.ContentTypeProtobuf, string(must(runtime.Encode(encoder, &corev1.Pod{}))))
		}
		return false
	}
}

// kubernetesClient is controller-runtime's client for another cluster. It evicts
// the pods that are named so, and reads the rest.
func kubernetesClient(transport http.RoundTripper) call {
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Pod"), meta.RESTScopeNamespace)
	config := &rest.Config{Host: "https://cluster.test", QPS: -1}
	c := must(client.New(config, client.Options{HTTPClient: &http.Client{Transport: transport}, Mapper: mapper}))
	return func(ctx context.Context, k key) error {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: k.Namespace, Name: k.Name}}
		if kind(k) == "evict" {
			return c.SubResource("eviction").Create(ctx, pod, &policyv1.Eviction{})
		}
		return c.Get(ctx, k.NamespacedName, pod)
	}
}

var blockedEvictions = scenario{
	name: "kubernetes-evictions", service: func() model { return apiServer(0, func() bool { return true }) }, client: kubernetesClient,
	untimed: keys("a", "evict", 5), keys: keys("a", "pod", 100),
}

var kubernetesScenarios = []scenario{
	blockedEvictions,
	// Priority and fairness shares out seats. With requests of one length, a flow's
	// seats amount to a rate. These keys need 29 s of it.
	{name: "kubernetes-load", service: func() model { return apiServer(time.Second, bucket(20, 20, 20).Allow) }, client: kubernetesClient,
		keys: keys("a", "pod", 600)},
}
