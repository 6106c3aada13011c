package imagecache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/go-logr/logr"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/reconcilethrottle/reconcile-throttle/internal/defaults"
	"github.com/reconcilethrottle/reconcile-throttle/internal/engine"
	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// recordsPerValue sizes the tables beside the values. Their records are small,
// and one value can have many spellings and pull secrets.
const recordsPerValue = 16

// config is a cache's options together with its Throttle, if it has one.
type config struct {
	name     string
	throttle *throttle.Throttle // may be nil
	engine   *engine.Engine     // nil with no Throttle
	log      logr.Logger
	invalid  error // every fault in the options

	lifetime context.Context // ends with the reason why every lookup fails: bad options, or Close
	stop     context.CancelCauseFunc

	capacity   int // of the values, in entries or in weight
	maxRecords int // of every other table
	shared     bool
	resolve    func(ctx context.Context, image string, pullSecret []byte) (string, error)

	cloneFunc, weighFunc           any            // functions of T, which an Option cannot name
	tagTTL, staleLimit, failureTTL *time.Duration // nil follows the Throttle
}

func newConfig(t *throttle.Throttle, name string, opts []Option) *config {
	c := &config{name: names.Clean(name), throttle: t, log: ctrllog.Log.WithName("throttle")}
	if t != nil {
		c.engine = engine.Of(t)
		c.log = c.engine.Log
	}
	c.lifetime, c.stop = context.WithCancelCause(context.Background())
	c.capacity = c.settings().Size
	c.maxRecords = recordsPerValue * min(max(c.capacity, defaults.CacheSize), math.MaxInt32/recordsPerValue)
	for _, o := range opts {
		if o.apply != nil {
			o.apply(c)
		}
	}
	return c
}

func (c *config) require(ok bool, fault string) {
	if !ok {
		c.invalid = errors.Join(c.invalid, errors.New(fault))
	}
}

func (c *config) duration(option string, d time.Duration) *time.Duration {
	c.require(d >= 0, option+" was given a negative duration")
	return &d
}

// typed returns an option's function as the type that the cache needs, or nil if none was given.
// Another type is a fault in the program, so it stops at start-up and not at its first lookup.
func typed[F any](c *config, option string, given any) F {
	f, ok := given.(F)
	if !ok && given != nil {
		panic(c.wrap(fmt.Errorf("%s was given a %T, and this cache needs a %T", option, given, f)))
	}
	return f
}

// settings returns what is in force now, since a Throttle can be updated.
func (c *config) settings() engine.CacheSettings {
	s := engine.CacheSettings{}.WithDefaults()
	if c.engine != nil {
		s = c.engine.Settings().Cache
	}
	s.TagTTL = *cmp.Or(c.tagTTL, &s.TagTTL)
	s.StaleLimit = *cmp.Or(c.staleLimit, &s.StaleLimit)
	s.FailureTTL = *cmp.Or(c.failureTTL, &s.FailureTTL)
	return s
}

// wrap marks an error as the cache's own.
func (c *config) wrap(err error) error {
	return fmt.Errorf("image cache %q: %w", c.name, err)
}
