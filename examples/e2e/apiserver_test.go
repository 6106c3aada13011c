//go:build e2e

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/reconcilethrottle/reconcile-throttle/examples/operator/api/v1alpha1"
)

const (
	manifests       = "../operator/config"
	systemNamespace = "fleet-system"
	fleetSize       = 375
)

// apiServer is kube-apiserver and etcd, with the operator's manifests applied.
type apiServer struct {
	client.Client // an administrator's

	t          *testing.T
	informers  cache.Cache // keeps polling from loading the server
	pod        corev1.PodSpec
	kubeconfig string // the operator's
}

// startAPIServer returns one that fails the test if any Cluster is marked failed,
// however briefly. Every image exists, so only a wait could be the cause.
func startAPIServer(t *testing.T) *apiServer {
	t.Helper()
	s := startLenientAPIServer(t)
	failures := s.watchFailures()
	t.Cleanup(func() {
		for cluster, message := range failures() {
			t.Errorf("%s was marked failed: %s", cluster, message)
		}
	})
	return s
}

// startLenientAPIServer returns one that lets Clusters be marked failed.
func startLenientAPIServer(t *testing.T) *apiServer {
	t.Helper()
	scheme := runtime.NewScheme()
	must(t, errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)))
	env := &envtest.Environment{
		UseExistingCluster:       new(false),
		CRDDirectoryPaths:        []string{filepath.Join(manifests, "crd")},
		CRDInstallOptions:        envtest.CRDInstallOptions{MaxTime: patience},
		ControlPlaneStartTimeout: patience,
		ControlPlaneStopTimeout:  patience,
	}
	config, err := env.Start()
	t.Cleanup(func() { must(t, env.Stop()) })
	must(t, err)

	s := &apiServer{t: t}
	s.Client, err = client.New(config, client.Options{Scheme: scheme, FieldValidation: metav1.FieldValidationStrict})
	must(t, err)
	s.install()
	s.kubeconfig = s.signIn(config, s.pod.ServiceAccountName)

	s.informers, err = cache.New(config, cache.Options{Scheme: scheme, DefaultUnsafeDisableDeepCopy: new(true)})
	must(t, err)
	stopped := make(chan error, 1)
	go func() { stopped <- s.informers.Start(t.Context()) }()
	t.Cleanup(func() { must(t, <-stopped) })
	s.informers.WaitForCacheSync(t.Context())
	return s
}

// watchFailures returns a function that lists the Clusters whose Ready condition has
// ever been False, each with the condition's message.
func (s *apiServer) watchFailures() func() map[string]string {
	s.t.Helper()
	var mu sync.Mutex
	failures := map[string]string{}
	check := func(object any) {
		c := object.(*v1alpha1.Cluster)
		ready := meta.FindStatusCondition(c.Status.Conditions, v1alpha1.ConditionReady)
		if ready != nil && ready.Status == metav1.ConditionFalse {
			mu.Lock()
			defer mu.Unlock()
			failures[c.Namespace+"/"+c.Name] = ready.Message
		}
	}
	informer, err := s.informers.GetInformer(s.t.Context(), &v1alpha1.Cluster{})
	must(s.t, err)
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    check,
		UpdateFunc: func(_, object any) { check(object) },
	})
	must(s.t, err)
	return func() map[string]string {
		mu.Lock()
		defer mu.Unlock()
		return maps.Clone(failures)
	}
}

// install creates what kubectl apply -k would, and checks the sample.
func (s *apiServer) install() {
	s.t.Helper()
	data, err := os.ReadFile(filepath.Join(manifests, "kustomization.yaml"))
	must(s.t, err)
	var kustomization struct{ Resources []string }
	must(s.t, yaml.Unmarshal(data, &kustomization))
	for _, file := range kustomization.Resources {
		if !strings.HasPrefix(file, "crd/") { // envtest has installed those
			s.createFrom(file)
		}
	}
	s.createFrom("samples/cluster.yaml", client.DryRunAll)

	var deployment appsv1.Deployment
	s.get("fleet-operator", &deployment)
	s.pod = deployment.Spec.Template.Spec
}

func (s *apiServer) createFrom(file string, opts ...client.CreateOption) {
	s.t.Helper()
	data, err := os.ReadFile(filepath.Join(manifests, file))
	must(s.t, err)
	for documents := yaml.NewYAMLToJSONDecoder(bytes.NewReader(data)); ; {
		var object unstructured.Unstructured
		err := documents.Decode(&object)
		if errors.Is(err, io.EOF) {
			return
		}
		must(s.t, err)
		must(s.t, s.Create(s.t.Context(), &object, opts...))
	}
}

// signIn writes a kubeconfig with a service account's token, so that the
// operator can do only what its RBAC allows.
func (s *apiServer) signIn(config *rest.Config, name string) (path string) {
	s.t.Helper()
	var account corev1.ServiceAccount
	s.get(name, &account)
	var token authenticationv1.TokenRequest
	must(s.t, s.SubResource("token").Create(s.t.Context(), &account, &token))

	signedIn := rest.AnonymousClientConfig(config)
	signedIn.BearerToken = token.Status.Token
	c, err := client.New(signedIn, client.Options{})
	must(s.t, err)
	if err := c.List(s.t.Context(), &corev1.NamespaceList{}); !apierrors.IsForbidden(err) {
		s.t.Fatalf("RBAC is not in force: listing namespaces returned %v", err)
	}

	path = filepath.Join(s.t.TempDir(), "kubeconfig")
	must(s.t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token.Status.Token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path))
	return path
}

// get reads an object in the operator's namespace.
func (s *apiServer) get(name string, into client.Object) {
	s.t.Helper()
	must(s.t, s.Get(s.t.Context(), client.ObjectKey{Namespace: systemNamespace, Name: name}, into))
}

// createClusters makes a namespace with n Clusters, spread over the releases.
func (s *apiServer) createClusters(r *registry, namespace string, n int) {
	s.t.Helper()
	s.createClustersFrom(r.imageIn(repository), namespace, n)
}

func (s *apiServer) createClustersFrom(image func(tag string) string, namespace string, n int) {
	s.t.Helper()
	must(s.t, s.Create(s.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}))
	for i := range n {
		must(s.t, s.Create(s.t.Context(), &v1alpha1.Cluster{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprintf("cluster-%03d", i)},
			Spec:       v1alpha1.ClusterSpec{ReleaseImage: image(version(i)), ChannelImage: image(channelTag)},
		}))
	}
}

func (s *apiServer) clusters() []v1alpha1.Cluster {
	s.t.Helper()
	var list v1alpha1.ClusterList
	must(s.t, s.informers.List(s.t.Context(), &list))
	return list.Items
}

// finished counts the Clusters that are Ready, with the right answer from both
// controllers.
func (s *apiServer) finished() (n int) {
	s.t.Helper()
	for _, c := range s.clusters() {
		if meta.IsStatusConditionTrue(c.Status.Conditions, v1alpha1.ConditionReady) &&
			strings.HasSuffix(c.Spec.ReleaseImage, ":"+c.Status.Version) &&
			c.Status.LatestVersion == latestVersion {
			n++
		}
	}
	return n
}

// waitForFinished waits for as long as there is progress.
func (s *apiServer) waitForFinished(n int) {
	s.t.Helper()
	for got := s.finished(); got < n; got = s.finished() {
		if !poll(s.t, patience, func() bool { return s.finished() > got }) {
			s.t.Fatalf("stuck with %d Clusters finished, want %d", got, n)
		}
	}
}
