package names

import (
	"strings"
	"testing"
	"unicode/utf8"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func FuzzClean(f *testing.F) {
	for _, name := range []string{"quay.io", "https://u:p@quay.io/x?t=1", "a://", "\xff", strings.Repeat("é", 200)} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if clean := Clean(name); !utf8.ValidString(clean) || len(clean) > MaxLength || Clean(clean) != clean {
			t.Errorf("%q became %q", name, clean)
		}
	})
}

func TestLongNamesStayApart(t *testing.T) {
	if long := strings.Repeat("x", 1000); Clean(long+"a") == Clean(long+"b") {
		t.Error("two names became one")
	}
}

func TestCleanDropsCredentials(t *testing.T) {
	for name, want := range map[string]string{
		"https://robot:s3cret@quay.io/v2": "quay.io",
		"robot:s3@cret@quay.io":           "quay.io",
		"quay.io/v2?token=s3cret":         "quay.io/v2",
		"tenant@example.com":              "tenant@example.com",
	} {
		if got := Clean(name); got != want {
			t.Errorf("%q became %q, want %q", name, got, want)
		}
	}
}
