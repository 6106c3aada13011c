package doccheck

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/reconcilethrottle/reconcile-throttle/internal/metrics"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var root = os.DirFS("../..")

// files returns the text of the repository's files with an extension, by path.
func files(t *testing.T, ext string) map[string]string {
	t.Helper()
	all := map[string]string{}
	err := fs.WalkDir(root, ".", func(name string, d fs.DirEntry, err error) error {
		// In a git worktree .git is a file, and SkipDir would skip all that follows it.
		if err == nil && d.IsDir() && (name == "bin" || name == ".git") {
			return fs.SkipDir
		}
		if err != nil || path.Ext(name) != ext || d.IsDir() {
			return err
		}
		text, err := fs.ReadFile(root, name)
		all[name] = string(text)
		return err
	})
	if err != nil || len(all) == 0 {
		t.Fatalf("%d files with %s: %v", len(all), ext, err)
	}
	return all
}

// A snippet compiles because each of its paragraphs is taken from a file that does.
func TestGoSnippetsAreTakenFromCompiledCode(t *testing.T) {
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	code := squeeze(strings.Join(slices.Collect(maps.Values(files(t, ".go"))), "\n"))
	block, found := regexp.MustCompile("(?s)```go\n(.*?)```"), 0
	for name, page := range files(t, ".md") {
		for _, m := range block.FindAllStringSubmatch(page, -1) {
			for paragraph := range strings.SplitSeq(m[1], "\n\n") {
				if found++; !strings.Contains(code, squeeze(paragraph)) {
					t.Errorf("%s: no Go file has\n%s", name, paragraph)
				}
			}
		}
	}
	if found == 0 {
		t.Error("no snippet was found")
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^)#:]+)(#[^)]*)?\)`)
	for name, page := range files(t, ".md") {
		for _, m := range link.FindAllStringSubmatch(page, -1) {
			if _, err := fs.Stat(root, path.Join(path.Dir(name), m[1])); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

// metricNames returns the name of every metric that the library defines.
func metricNames(t *testing.T) (names []string) {
	t.Helper()
	m, err := metrics.Register(prometheus.NewRegistry())
	if err != nil {
		t.Fatal(err)
	}
	descriptions := make(chan *prometheus.Desc, 100)
	m.Describe(descriptions)
	close(descriptions)
	for d := range descriptions {
		names = append(names, metricName.FindString(d.String()))
	}
	slices.Sort(names)
	return names
}

var metricName = regexp.MustCompile(`reconcile_throttle_\w+`)

func TestQueriesUseMetricsThatExist(t *testing.T) {
	defined := metricNames(t)
	for name, complete := range map[string]bool{
		"docs/metrics.md": true, "docs/monitoring/dashboard.json": true, "docs/monitoring/alerts.yaml": false, "docs/runbook.md": false,
	} {
		text, err := fs.ReadFile(root, name)
		if err != nil {
			t.Fatal(err)
		}
		used := map[string]bool{}
		for _, metric := range metricName.FindAllString(string(text), -1) {
			for _, suffix := range []string{"_bucket", "_sum", "_count"} {
				metric = strings.Replace(metric, "wait_seconds"+suffix, "wait_seconds", 1)
			}
			if used[metric] = true; !slices.Contains(defined, metric) {
				t.Errorf("%s: there is no metric %s", name, metric)
			}
		}
		if len(used) == 0 || complete && len(used) != len(defined) {
			t.Errorf("%s uses %v of %v", name, slices.Sorted(maps.Keys(used)), defined)
		}
	}
}
