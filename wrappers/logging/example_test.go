package logging_test

import (
	"flag"
	"fmt"
	"time"

	"github.com/go-logr/logr/funcr"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/logging"
)

func ExampleNew() {
	var opts throttle.Options
	var zapOpts zap.Options
	zapOpts.BindFlags(flag.CommandLine)
	flag.Parse()

	ctrllog.SetLogger(logging.New(opts, zap.UseFlagOptions(&zapOpts)))
}

func ExampleWrap() {
	lines := make(chan string, 2)
	existing := funcr.New(func(_, line string) { lines <- line }, funcr.Options{})

	log := logging.Wrap(throttle.Options{LogRepeatWindow: time.Second}, existing)

	for _, name := range []string{"alpha", "beta", "gamma"} {
		err := fmt.Errorf("look up the release of %s: registry is down", name)
		log.WithValues("namespace", "prod", "name", name).Error(err, "Reconciler error")
	}
	fmt.Println(<-lines)
	fmt.Println(<-lines)
	// Output:
	// "msg"="Reconciler error" "error"="look up the release of alpha: registry is down" "namespace"="prod" "name"="alpha"
	// "msg"="Reconciler error (repeated, cause a95f8793)" "error"="look up the release of beta: registry is down" "repeats"=2 "objects"=["prod/beta" "prod/gamma"]
}

func ExampleWithObjectFields() {
	var opts throttle.Options

	ctrllog.SetLogger(logging.WithObjectFields(logging.New(opts), "Node", "clusterName"))
}
