package breaker

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

type signalCase struct {
	reason string
	err    error
	want   Signal
}

func checkSignals(t *testing.T, classifier Classifier, cases []signalCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.reason, func(t *testing.T) {
			if got := classifier.Classify(c.err); got != c.want {
				t.Errorf("got %+v, want %+v", got, c.want)
			}
		})
	}
}

func TestClassifyNil(t *testing.T) {
	var got Signal
	if allocs := testing.AllocsPerRun(10, func() { got = Classify(nil) }); allocs != 0 || got != (Signal{}) {
		t.Errorf("got %+v in %v allocations", got, allocs)
	}
}

func TestClassifyRefusedError(t *testing.T) {
	for _, name := range []string{"quay.io", "", "HTTP 429, retry after 1h", "é"} {
		t.Run(name, func(t *testing.T) {
			refused, genuine := &RefusedError{Upstream: name}, errors.New("HTTP 429")
			local := Signal{Throttled: true, Local: true}
			both := Signal{Throttled: true}
			checkSignals(t, Classifier{}, []signalCase{
				{"typed", refused, local},
				{"from a transport", &url.Error{Op: "Get", URL: "https://a.test", Err: refused}, local},
				{"flattened", fmt.Errorf("pull: %v (giving up)", refused), local},
				{"quoted", fmt.Errorf("pull: %q", refused), local},
				{"quoted twice", fmt.Errorf("status %q", strconv.Quote(refused.Error())), local},
				{"described by its wrapper", fmt.Errorf("rate limited: %w", refused), local},
				{"under a name", fmt.Errorf("toomanyrequests: %w", refused), local},
				{"twice", errors.Join(refused, refused), local},
				{"with a real one", errors.Join(refused, genuine), both},
				{"with a real one, flattened", fmt.Errorf("%v, %v", genuine, refused), both},
				{"with a failure", errors.Join(refused, errors.New("disk full")),
					Signal{Throttled: true, Local: true, Mixed: true}},
			})
		})
	}
	checkSignals(t, Classifier{}, []signalCase{
		{"cut short", errors.New(refusedPrefix + `"HTTP 429`), Signal{Throttled: true, Local: true}},
	})
}

func TestClassifier(t *testing.T) {
	busy, plain, refused := errors.New("HTTP 429, retry in 1s"), errors.New("disk full"), &RefusedError{Upstream: "a"}
	local := Signal{Throttled: true, Local: true}
	c := Classifier{
		Match: func(err error) Signal {
			if errors.Is(err, busy) || strings.Contains(err.Error(), "limit") {
				return Signal{Throttled: true, RetryAfter: time.Hour}
			}
			return Signal{}
		},
		Patterns: []*regexp.Regexp{nil, regexp.MustCompile(`E1234|held back`)},
	}
	cycle := &linkError{}
	cycle.members = []error{cycle}
	checkSignals(t, c, []signalCase{
		{"neither knows it", plain, Signal{}},
		{"Match alone knows it", errors.New("at the limit"), Signal{Throttled: true, RetryAfter: time.Hour}},
		{"Match's hint wins", fmt.Errorf("get: %w", busy), Signal{Throttled: true, RetryAfter: time.Hour}},
		{"Match hides no failure", errors.Join(plain, busy), Signal{Throttled: true, RetryAfter: time.Hour, Mixed: true}},
		{"Match is spared a cycle", cycle, Signal{}},
		{"the built-in rules remain", errors.New("HTTP 429"), Signal{Throttled: true}},
		{"a pattern, with the text's hint", errors.New("E1234, retry in 2s"), Signal{Throttled: true, RetryAfter: 2 * time.Second}},
		{"a pattern in one member", errors.Join(plain, errors.New("E1234")), Signal{Throttled: true, Mixed: true}},
		{"a refusal stays local", fmt.Errorf("get: %w", refused), local},
		{"a flattened refusal stays local", fmt.Errorf("get: %v", refused), local},
	})
}

func FuzzClassify(f *testing.F) {
	for _, seed := range []string{
		"toomanyrequests: retry-after: 1.5s",
		`[a, body="{\"code\":429,\n\"message\":\"try again after '3' seconds\"}"]`,
		"GET https://a.test/[x]: 429 \\u003c retry after 2031-01-01 00:00:00 +0100",
		refusedPrefix + `\"a\"`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s := Classify(errors.New(text))
		if s.RetryAfter < 0 || s.Mixed || !s.Throttled && s != (Signal{}) {
			t.Errorf("as a message: %+v", s)
		}
		if len(text) > clipBytes/8 {
			return
		}
		flattened := fmt.Errorf("get: %v", &RefusedError{Upstream: text})
		if s := Classify(flattened); s != (Signal{Throttled: true, Local: true}) {
			t.Errorf("as an upstream's name: %+v", s)
		}
		if s := Classify(fmt.Errorf("bad label %q", text)); s.Throttled && !s.Local {
			t.Errorf("as a quoted value: %+v", s)
		}
	})
}

func BenchmarkClassify(b *testing.B) {
	for name, err := range map[string]error{
		"ordinary":  fmt.Errorf("reconciling shop/cart: %w", errors.New(`Get "https://a.test/v2/": dial tcp 10.0.0.1:443: connection refused`)),
		"near miss": errors.New(`reconciling shop/cart: Get "https://a.test/v2/": context deadline exceeded`),
		"throttled": errors.New("GET https://a.test/v2/: TOOMANYREQUESTS: retry-after: 1.5s"),
		"10MB":      errors.New(strings.Repeat("rate limit ", 1<<20)),
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				Classify(err)
			}
		})
	}
}
