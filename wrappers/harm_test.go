package wrappers_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/internal/leasetest"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/throttle/lease"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/imagecache"
)

// The tests in this file are about a few refused keys, which must not stall the rest.

func TestKeysWithARetryAfterOfTheirOwnStallNobody(t *testing.T) {
	type trouble struct {
		bad, behind int // so many bad keys, queued behind so many good ones
		retryAfter  time.Duration
	}
	cases(t, map[string]trouble{
		"a certificate's name, first": {1, 0, 3 * time.Hour},
		"a certificate's name, later": {1, 50, 3 * time.Hour},
		"five busy resources, first":  {5, 0, 14 * time.Second},
		"five busy resources, later":  {5, 50, 14 * time.Second},
	}, func(t *testing.T, c trouble) {
		eachWay(t, everyKind, throttle.Options{}, func(t *testing.T, s *service) {
			s.follow(refusing("bad", c.retryAfter))
			l := s.start("c", 10, s.call)
			l.add(slices.Insert(keys("good", 200), c.behind, keys("bad", c.bad)...)...)
			pass(harmless(callsTake(200, 10)))
			equal(t, "good keys done", len(s.done("good")), 200)
			equal(t, "refusals", s.refusals("bad"), c.bad)

			pass(10 * time.Minute)
			s.finishes(t, l, "later", 200, harmless(callsTake(200, 10)))
		})
	})
}

func TestARunOfBadKeysDoesNotHideTheGoodOnesBehindIt(t *testing.T) {
	// A wrapped reconciler alone has no line to pick witnesses from.
	eachWay(t, queueKinds, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("bad", 0))
		l := s.start("c", 10, s.call)
		l.add(keys("bad", 100)...)
		s.finishes(t, l, "good", 200, harmless(callsTake(300, 10)))
	})
}

func TestARefusedImageWithAStaleValueStallsNoOther(t *testing.T) {
	cases(t, map[string]time.Duration{"no hint": 0, "a hint": 10 * time.Minute}, func(t *testing.T, retryAfter time.Duration) {
		eachWith(t, unguarded, controllers, throttle.Options{}, func(t *testing.T, s *service) {
			cache := imagecache.New(s.Throttle, "images", func(ctx context.Context, image string, _ []byte) (string, error) {
				return image, s.call(ctx, strings.TrimPrefix(image, apiHost+"/"))
			})
			defer cache.Close()
			l := s.start("c", 10, func(ctx context.Context, key string) error {
				_, err := cache.Lookup(ctx, apiHost+"/"+key+":v1", nil)
				return err
			})
			l.add("stale")
			pass(20 * time.Minute)

			s.follow(refusing("stale", retryAfter))
			expired := s.now()
			for range 20 {
				l.add("stale")
				pass(15 * time.Second)
			}
			equal(t, "whether the image was refused", s.refusals("stale") > 0, true)
			equal(t, "done with the stale value", s.doneSince("stale", expired), 1)
			s.finishes(t, l, "other", 500, harmless(callsTake(500, 10)))
		})
	})
}

func TestABadKeyAloneForHoursDoesNotHoldTheNextKey(t *testing.T) {
	eachWay(t, everyKind, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(refusing("bad", 0))
		l := s.start("c", 2, s.call)
		l.add("bad")
		pass(8 * time.Hour)
		s.finishes(t, l, "good", 1, time.Second)
	})
}

func TestOldBlipsDoNotSlowANewBacklog(t *testing.T) {
	const (
		blip, blipEvery = 20 * time.Second, 5 * time.Minute
		minutes         = 120
	)
	eachWay(t, everyKind, throttle.Options{}, func(t *testing.T, s *service) {
		s.follow(policy(func(c serviceCall) reply { return reply{refused: c.at%blipEvery < blip} }).until(minutes * time.Minute))
		l := s.start("c", 10, s.call)
		for _, key := range keys("trickle", minutes) {
			l.add(key)
			pass(time.Minute)
		}
		equal(t, "keys of the trickle done", len(s.done("trickle")), minutes)
		s.finishes(t, l, "backlog", 1000, harmless(callsTake(1000, 10)))
	})
}

func TestOneKeyNeverOpensABreaker(t *testing.T) {
	type client struct {
		retries    int
		retryAfter time.Duration
	}
	cases(t, map[string]client{
		"plain":                 {},
		"with a Retry-After":    {retryAfter: 30 * time.Second},
		"a client that retries": {retries: 10},
	}, func(t *testing.T, c client) {
		eachWay(t, everyKind, throttle.Options{}, func(t *testing.T, s *service) {
			s.follow(refusing("", c.retryAfter))
			s.start("c", 2, retrying(c.retries, s.call)).add("bad")
			pass(20 * time.Minute)
			between(t, "runs", len(s.ran("bad")), 4, 200)
			equal(t, "trips", s.status().Trips, 0)
		})
	})
}

func TestOnlyAHoldOnTheWholeUpstreamIsShared(t *testing.T) {
	type trouble struct {
		queued     []string
		retryAfter time.Duration
		lasts      time.Duration
	}
	cases(t, map[string]trouble{
		"one key alone for hours": {queued: []string{"bad"}, lasts: 8 * time.Hour},
		"one key with a hint":     {append(keys("bad", 1), keys("good", 50)...), time.Hour, time.Minute},
		"one tenant with a hint":  {append(keys("bad/", 50), keys("good/", 50)...), time.Hour, time.Minute},
	}, func(t *testing.T, c trouble) {
		eachWay(t, []kind{onController}, throttle.Options{}, func(t *testing.T, s *service) {
			other := newRig(s.kind, throttle.Options{}).service(s.guard)
			defer other.stop()
			server := leasetest.NewServer(10 * time.Millisecond)
			ctx, cancel := context.WithCancel(t.Context())
			var sharers sync.WaitGroup
			defer sharers.Wait()
			defer cancel()
			for _, replica := range []*service{s, other} {
				sharer := must(lease.New(ctx, replica.Throttle, server, lease.Options{Namespace: "operators", Name: "quota"}))
				sharers.Go(func() { must(0, sharer.Start(ctx)) })
			}

			s.follow(refusing("bad", c.retryAfter))
			s.start("c", 10, s.call).add(c.queued...)
			pass(c.lasts)
			other.finishes(t, other.start("c", 10, other.call), "elsewhere", 200, harmless(callsTake(200, 10)))
		})
	})
}
