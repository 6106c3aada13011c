// Command demo reconciles 375 clusters against a rate-limited registry, first as a
// stock controller would, then throttled, then with cancel-context, which cures the
// reconciler's leak, and then with the image cache as well.
// In a last run the registry refuses one namespace for an hour, and the others
// finish at full speed. It takes the library's flags and variables.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// config is what the flags set.
type config struct {
	objects  int
	qps      float64
	patience time.Duration
	throttle throttle.Options
}

func main() {
	var c config
	flag.IntVar(&c.objects, "objects", 375, "Number of clusters.")
	flag.Float64Var(&c.qps, "registry-qps", 75, "The registry's limit. The library is not told it.")
	flag.DurationVar(&c.patience, "give-up", 25*time.Second, "Time allowed for each run.")
	c.throttle.BindFlags(flag.CommandLine)
	flag.Parse()

	ctrllog.SetLogger(logr.Discard())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := demo(ctx, c, os.Stdout)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// check also shows the library's warnings, which the runs' loggers only count.
func (c *config) check() error {
	if c.objects < 1 || c.objects > 100_000 || !(c.qps > 0) || c.patience <= 0 {
		return errors.New("-objects must be from 1 to 100000, and -registry-qps and -give-up above zero")
	}
	if err := c.throttle.LoadEnv(); err != nil {
		return err
	}
	o := c.throttle
	o.Logger = funcr.New(func(_, line string) { fmt.Fprintln(os.Stderr, line) }, funcr.Options{})
	_, err := throttle.New(o)
	return err
}

func demo(ctx context.Context, c config, out io.Writer) error {
	if err := c.check(); err != nil {
		return err
	}
	say := func(w io.Writer, format string, args ...any) { _, _ = fmt.Fprintf(w, format, args...) }
	say(out, "%d clusters in %d namespaces, on %d release tags. A lookup takes %d requests, and the registry allows %g a second.\n",
		c.objects, len(namespaces), tags, len(steps), c.qps)
	say(out, "Each reconcile leaks a goroutine that waits for its context, with %d KB if the lookup succeeds.\n", metadataSize/1000)
	say(out, "In the last run the registry answers all of %s with Retry-After: %s, and only the other namespaces are counted.\n\n",
		namespaces[0], spentRetryAfter)

	// A terminal's line is redrawn, and a pipe gets a new one now and then.
	every, end := 2*time.Second, "\n"
	if info, err := os.Stdout.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 {
		every, end = 100*time.Millisecond, "\r"
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	say(table, "run\tdone\ta second\t429s\tlog lines\tmemory\ttime\n")
	for _, m := range modes {
		show := func(p progress, end string) {
			bar := strings.Repeat("#", 20*p.done/p.servable)
			say(out, "%-25s [%-20s] %4d done %6d 429s %5.1fs%s", m.name, bar, p.done, p.refused, p.elapsed.Seconds(), end)
		}
		p, err := m.run(ctx, c, every, func(p progress) { show(p, end) })
		if err != nil {
			return err
		}
		show(p, "\n")
		note := ""
		if p.done < p.servable {
			note = " (gave up)"
		}
		say(table, "%s\t%d/%d\t%.1f\t%d\t%d\t%.0f MB\t%.1fs%s\n",
			m.name, p.done, p.servable, float64(p.done)/p.elapsed.Seconds(), p.refused, p.lines, float64(p.memory)/1e6, p.elapsed.Seconds(), note)
	}
	say(out, "\n")
	return table.Flush()
}
