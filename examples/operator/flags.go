package main

import (
	"flag"

	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

type flags struct {
	metricsAddr, probeAddr string
	namespace, shard       string
	mirror                 string
	leaderElect            bool
	httpCache              bool
	imageCache             bool
	scan                   bool
	unthrottled            bool

	throttle throttle.Options
	zap      zap.Options
}

func parseFlags() (*flags, error) {
	f := &flags{}
	flag.StringVar(&f.metricsAddr, "metrics-bind-address", "127.0.0.1:8080", "Address of /metrics and /debug/throttle.")
	flag.StringVar(&f.probeAddr, "health-probe-bind-address", "127.0.0.1:8081", "Address of /healthz.")
	flag.StringVar(&f.namespace, "namespace", "fleet-system", "Namespace of the operator's ConfigMap and Leases.")
	flag.StringVar(&f.shard, "shard", "", "Manage only the Clusters in this namespace. Shards share what they learn of a registry.")
	flag.StringVar(&f.mirror, "mirror", "", "Host of a registry to ask first. An image's own registry is asked if that fails.")
	flag.BoolVar(&f.leaderElect, "leader-elect", false, "Elect one leader for each shard.")
	flag.BoolVar(&f.httpCache, "http-cache", true, "Remember a registry's challenge and tokens, and revalidate its answers.")
	flag.BoolVar(&f.imageCache, "image-cache", true, "Cache release lookups.")
	flag.BoolVar(&f.scan, "scan", false, "Only check that each release's tag is listed, and mark a Cluster as failed on any error.")
	flag.BoolVar(&f.unthrottled, "unthrottled", false, "Run without the library, for comparison.")
	f.throttle.BindFlags(flag.CommandLine)
	f.zap.BindFlags(flag.CommandLine)
	flag.Parse()
	return f, f.throttle.LoadEnv()
}
