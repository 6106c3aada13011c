package clients

import (
	"net/http"
	"testing"

	"github.com/spf13/pflag"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

func TestBindPFlags(t *testing.T) {
	t.Setenv("THROTTLE_MAX_CONCURRENT", "9")
	var opts throttle.Options
	flags := pflag.NewFlagSet("operator", pflag.ContinueOnError)
	BindPFlags(&opts, flags)
	must(t, flags.Parse([]string{"--throttle-adaptive-disabled", "--throttle-max-concurrent", "3"}))
	must(t, opts.LoadEnv())

	th := newThrottle(t, opts)
	if got := th.Status().MaxConcurrent; got != 3 || !opts.AdaptiveDisabled {
		t.Errorf("the cap is %d and AdaptiveDisabled is %t, want the flags' 3 and true", got, opts.AdaptiveDisabled)
	}
	_, write := azureCalls(serve(t, refuseFirst("", reply(http.StatusOK, "{}"))), AzureOptions(th))
	checkRetriesItself(t, th, write)
}
