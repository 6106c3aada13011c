// Package tuning applies one ConfigMap to a running [throttle.Throttle], because a restart in an
// incident would reconcile everything again.
//
// The ConfigMap's keys are the names of the variables, such as THROTTLE_QPS, of the flags, or of the
// settings, such as qps. They beat flags and variables, and removing one restores the value that the process started with. An edit with a bad
// value changes nothing, and an Event on the ConfigMap says why.
//
// Changing the annotation [ResetAnnotation] calls [throttle.Throttle.Reset]:
//
//	kubectl annotate --overwrite configmap NAME reconcile-throttle/reset="quay.io $(date +%s)"
//
// It needs these permissions, in the ConfigMap's namespace. If they or the ConfigMap are missing,
// the operator runs on with the settings that it has.
//
//	// +kubebuilder:rbac:namespace=NAMESPACE,groups="",resources=configmaps,resourceNames=NAME,verbs=list;watch
//	// +kubebuilder:rbac:namespace=NAMESPACE,groups="",resources=events,verbs=create
package tuning

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// ResetAnnotation asks for a reset of the upstream that its value names. Whatever follows a space,
// such as the time, serves to make a second request differ from the first.
const ResetAnnotation = "reconcile-throttle/reset"

// Options says which ConfigMap to follow.
type Options struct {
	// Namespace and Name are required.
	Namespace, Name string
	// ResetAnnotation replaces the key [ResetAnnotation].
	ResetAnnotation string
}

// Tuner follows a ConfigMap while [Tuner.Start] runs. It is a controller-runtime Runnable, with a
// watch of its own, so the manager's cache holds no ConfigMaps for it.
type Tuner struct {
	throttle *throttle.Throttle
	base     throttle.Options
	config   *rest.Config
	opts     Options
}

// New returns a Tuner for mgr.Add. base is the options that t was made from, and config is usually
// mgr.GetConfig(). With a nil Throttle, the Tuner does nothing.
func New(t *throttle.Throttle, base throttle.Options, config *rest.Config, o Options) *Tuner {
	o.ResetAnnotation = cmp.Or(o.ResetAnnotation, ResetAnnotation)
	return &Tuner{throttle: t, base: base, config: config, opts: o}
}

// NeedLeaderElection returns false, so that a standby is tuned before it leads.
func (*Tuner) NeedLeaderElection() bool { return false }

// Start follows the ConfigMap until ctx ends. Without a manager, run it in a goroutine. It returns
// an error only if New had bad arguments. Trouble with the API server is logged once, and retried.
func (t *Tuner) Start(ctx context.Context) error {
	if err := t.check(); err != nil {
		return err
	}
	if t.throttle == nil {
		<-ctx.Done()
		return nil
	}
	client, err := corev1client.NewForConfig(t.config)
	if err != nil {
		return fmt.Errorf("tuning: %w", err)
	}
	log := engine.Of(t.throttle).Log.WithValues("configMap", t.opts.Namespace+"/"+t.opts.Name)
	f := &follower{Tuner: t, client: client, log: log}
	return f.run(ctx)
}

func (t *Tuner) check() error {
	var faults []error
	if t.config == nil {
		faults = append(faults, errors.New("tuning: the rest.Config is nil"))
	}
	require := func(field, value string, whyNot func(string) []string) {
		if why := whyNot(value); len(why) > 0 {
			faults = append(faults, fmt.Errorf("tuning: bad %s %.100q: %s", field, value, strings.Join(why, "; ")))
		}
	}
	require("Namespace", t.opts.Namespace, validation.IsDNS1123Label)
	require("Name", t.opts.Name, validation.IsDNS1123Subdomain)
	require("ResetAnnotation", t.opts.ResetAnnotation, validation.IsQualifiedName)
	return errors.Join(faults...)
}
