package imagecache

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"time"
	"weak"

	"github.com/go-logr/logr/funcr"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

func TestCallerThatCancelsHarmsNobody(t *testing.T) {
	bothModes(t, func(f *fixture) {
		f.slow(time.Minute)
		together(20, func(i int) {
			if i > 0 {
				time.Sleep(time.Second)
				f.want(app, "abc", "one")
				return
			}
			ctx, cancel := context.WithTimeout(f.Context(), 2*time.Second)
			defer cancel()
			secret := []byte("abc")
			if _, err := f.cache.Lookup(ctx, app, secret); !errors.Is(err, context.DeadlineExceeded) {
				f.Errorf("the first caller got %v, want its deadline", err)
			}
			copy(secret, "bad")
		})
		f.wantFetches(1)
	})
}

func TestSlowImageBlocksNoOtherAndTimesOut(t *testing.T) {
	bothModes(t, func(f *fixture) {
		start := time.Now()
		f.slow(time.Hour)
		time.AfterFunc(time.Second, func() {
			f.slow(0)
			f.want(app+"-other", "a", "one")
			if took := time.Since(start); took != time.Second {
				f.Errorf("another image was held until %v", took)
			}
		})
		f.wantErr(app, "a", context.DeadlineExceeded)
		if took := time.Since(start); took != 2*time.Minute {
			f.Errorf("timed out after %v, want two minutes", took)
		}
		f.want(app, "a", "one")
	})
}

func TestFetchThatIgnoresItsContext(t *testing.T) {
	plain.run(t, func(f *fixture) {
		answers := make(chan string, 2)
		answers <- "late"
		answers <- "prompt"
		f.cache = open(f.T, f.throttle, func(context.Context, string, []byte) (string, error) {
			answer := <-answers
			if answer == "late" {
				time.Sleep(3 * time.Minute)
			}
			return answer, nil
		})
		f.wantErr(app, "a", context.DeadlineExceeded)
		f.want(app, "a", "prompt")
		time.Sleep(2 * time.Minute)
		f.want(app, "a", "prompt")
	})
}

func TestSlowRefreshGoesOnInTheBackground(t *testing.T) {
	plain.run(t, func(f *fixture) {
		f.want(app, "a", "one")
		f.push("two")
		f.slow(time.Minute)
		time.Sleep(ttl)
		start := time.Now()
		for range 10 {
			f.want(app, "a", "one")
		}
		if took := time.Since(start); took != 5*time.Second {
			f.Errorf("ten lookups took %v, want %v", took, 5*time.Second)
		}
		time.Sleep(time.Minute)
		f.want(app, "a", "two")
		f.wantFetches(2)
	})
}

func TestPanicWedgesNothing(t *testing.T) {
	const secret = "correct horse"
	for _, crash := range []func(){func() { panic("with " + secret) }, runtime.Goexit} {
		plain.run(t, func(f *fixture) {
			var log strings.Builder
			th := newThrottle(f.T, throttle.Options{Logger: funcr.New(func(_, line string) { log.WriteString(line) }, funcr.Options{})})
			f.cache = open(f.T, th, func(context.Context, string, []byte) (string, error) {
				time.Sleep(time.Second)
				crash()
				return "one", nil
			})
			together(5, func(int) {
				_, err := f.cache.Lookup(f.Context(), app, []byte(secret))
				wantMessage(f.T, err, "panic in the lookup")
			})
			if got := log.String(); !strings.Contains(got, "load_test.go") || strings.Contains(got, secret) {
				f.Errorf("want the stack and not the secret in the log: %s", got)
			}
			crash = func() {}
			f.want(app, secret, "one")
		})
	}
}

func TestNoContextOrSecretIsRetained(t *testing.T) {
	plain.run(t, func(f *fixture) {
		type ballast struct{}
		value, secret := new([64]byte), new([64]byte)
		weakValue, weakSecret := weak.Make(value), weak.Make(secret)
		var weakCopy weak.Pointer[byte]
		f.cache = open(f.T, f.throttle, func(ctx context.Context, image string, secret []byte) (string, error) {
			weakCopy = weak.Make(&secret[0])
			return f.fetch(ctx, image, secret)
		})
		if _, err := f.cache.Lookup(context.WithValue(context.Background(), ballast{}, value), app, secret[:]); err != nil {
			f.Fatal(err)
		}
		time.Sleep(time.Hour) // the runtime drops stopped timers lazily
		runtime.GC()
		if weakValue.Value() != nil {
			f.Error("the context is still reachable")
		}
		if weakSecret.Value() != nil || weakCopy.Value() != nil {
			f.Error("the secret is still reachable")
		}
	})
}
