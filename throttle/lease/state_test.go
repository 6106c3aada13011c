package lease

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

// fixture is state as an earlier release wrote it. Never edit the files.
func fixture(t testing.TB, name string) string {
	t.Helper()
	text, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(text))
}

var epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC) // when virtual time begins

func TestWhatEarlierReleasesWroteIsWrittenBackUnchanged(t *testing.T) {
	for _, name := range []string{"v1.json", "v1-cb546bc.json"} {
		records, err := decode(fixture(t, name))
		if text := encode(records, nil, epoch); err != nil || text != fixture(t, name) {
			t.Errorf("%s is written as %s, %v", name, text, err)
		}
	}
}

func TestWhatIsWrittenCanAlwaysBeRead(t *testing.T) {
	records := map[string]record{"expired": {At: epoch.Add(-time.Hour)}}
	for i := range 1000 {
		// The longest name, in the characters that JSON makes longest.
		records[fmt.Sprintf("%04d%s", i, strings.Repeat("<", 255))] = record{At: epoch.Add(time.Duration(-i)), QPS: 1.0 / 3}
	}
	read, err := decode(encode(records, nil, epoch))
	if _, newest := read["0000"+strings.Repeat("<", 255)]; err != nil || len(read) != maxRecords || !newest {
		t.Errorf("%d records, newest kept: %t, %v", len(read), newest, err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(fixture(f, "v1.json"))
	f.Add(`{"version":1,"upstreams":{"":{"at":"9999-01-01T00:00:00Z","holdSeconds":1e308,"qps":1e-308}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		records, _ := decode(text)
		for _, r := range records {
			if n := r.news(epoch); n.At.After(epoch) || n.Until.Before(n.At) || n.Horizon < 0 || n.QPS < 0 {
				t.Errorf("%+v gives %+v", r, n)
			}
		}
	})
}
