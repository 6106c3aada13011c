package breaker

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// TestCorpus checks files of labelled messages, one JSON object a line: the
// repository's own, which is model-labelled, and any that CLASSIFY_CORPUS names.
func TestCorpus(t *testing.T) {
	t.Run("own", func(t *testing.T) { checkCorpus(t, "testdata/errors.jsonl") })
	if path := os.Getenv("CLASSIFY_CORPUS"); path != "" {
		t.Run("external", func(t *testing.T) { checkCorpus(t, path) })
	}
}

func checkCorpus(t *testing.T, path string) {
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	// The bubble's clock stands at the year 2000, before every date in a hint.
	synctest.Test(t, func(t *testing.T) {
		n := 0
		for line := range strings.Lines(string(data)) {
			if n++; strings.TrimSpace(line) == "" {
				continue
			}
			var c struct {
				Text       string `json:"text"`
				Throttled  bool   `json:"throttled"`
				RetryAfter string `json:"retry_after"`
			}
			if err := json.Unmarshal([]byte(line), &c); err != nil {
				t.Fatalf("line %d: %v", n, err)
			}
			want := Signal{Throttled: c.Throttled}
			if date, err := time.Parse(time.RFC3339, c.RetryAfter); err == nil {
				want.RetryAfter = time.Until(date)
			} else if c.RetryAfter != "" {
				if want.RetryAfter, err = time.ParseDuration(c.RetryAfter); err != nil {
					t.Fatalf("line %d: %v", n, err)
				}
			}
			bare := errors.New(c.Text)
			for _, err := range []error{bare, fmt.Errorf("reconciling: %w", bare)} {
				got := Classify(err)
				want.Kubernetes = got.Kubernetes // the labels do not say
				if got != want {
					t.Errorf("line %d: Classify(%q) = %+v, want %+v", n, err, got, want)
				}
			}
		}
		if n == 0 {
			t.Error("the file is empty")
		}
	})
}
