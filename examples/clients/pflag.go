package clients

import (
	"flag"

	"github.com/spf13/pflag"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// BindPFlags adds the --throttle-* flags to a pflag set, such as a cobra command's.
// After parsing, call opts.LoadEnv and then throttle.New.
func BindPFlags(opts *throttle.Options, flags *pflag.FlagSet) {
	standard := flag.NewFlagSet("throttle", flag.ContinueOnError)
	opts.BindFlags(standard)
	flags.AddGoFlagSet(standard)
}
