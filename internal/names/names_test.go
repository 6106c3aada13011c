package names

import (
	"regexp"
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

func TestNamesThatAreCutStayApart(t *testing.T) {
	for _, name := range []string{strings.Repeat("x", 1000) + "#", "github:#@example.com", "api?tenant=#"} {
		if Clean(strings.Replace(name, "#", "a", 1)) == Clean(strings.Replace(name, "#", "b", 1)) {
			t.Errorf("two names like %.30q became one", name)
		}
	}
}

func TestCleanDropsCredentials(t *testing.T) {
	hash := regexp.MustCompile(`~[0-9a-f]{16}$`)
	for name, want := range map[string]string{
		"https://robot:s3cret@quay.io/v2": "quay.io",
		"robot:s3@cret@quay.io":           "quay.io~HASH",
		"quay.io/v2?token=s3cret":         "quay.io/v2~HASH",
		"tenant@example.com":              "tenant@example.com",
	} {
		if got := Clean(name); hash.ReplaceAllString(got, "~HASH") != want {
			t.Errorf("%q became %q, want %q", name, got, want)
		}
	}
}
