// Command minimal is the least that it takes to adopt the library. It sends one
// request for each Deployment of the cluster in the current kubeconfig.
package main

import (
	"context"
	"flag"
	"log"
	"net/http"

	appsv1 "k8s.io/api/apps/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/logging"
)

var url = flag.String("url", "http://127.0.0.1:5000/v2/", "What to ask for in each reconcile.")

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	var throttleOpts throttle.Options // the zero value works
	throttleOpts.BindFlags(flag.CommandLine)
	flag.Parse()
	if err := throttleOpts.LoadEnv(); err != nil {
		return err
	}
	ctrl.SetLogger(logging.New(throttleOpts)) // or keep your own
	t, err := throttle.New(throttleOpts)      // one for the process
	if err != nil {
		return err
	}

	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	mgr, err := ctrl.NewManager(config, ctrl.Options{Metrics: metricsserver.Options{BindAddress: "127.0.0.1:8080"}})
	if err != nil {
		return err
	}

	mgr = wrappers.Manager(t, mgr)                                    // throttles every controller added from here on
	httpClient := &http.Client{Transport: wrappers.Transport(t, nil)} // sees each 429, even if its error is swallowed

	err = ctrl.NewControllerManagedBy(mgr).For(&appsv1.Deployment{}).Complete(&poller{httpClient, *url})
	if err != nil {
		return err
	}
	return mgr.Start(ctrl.SetupSignalHandler())
}

// poller knows nothing of the library. Its requests carry the reconcile's context,
// which is how a 429 brings the right key back.
type poller struct {
	client *http.Client
	url    string
}

func (p *poller) Reconcile(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, p.url, nil)
	if err != nil {
		return ctrl.Result{}, err
	}
	resp, err := p.client.Do(req)
	if err != nil {
		return ctrl.Result{}, err
	}
	ctrl.LoggerFrom(ctx).Info("Asked the upstream", "status", resp.StatusCode)
	return ctrl.Result{}, resp.Body.Close()
}
