package throttle

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/pflag"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var settings = new(Options).settings()

func flags(o *Options) *flag.FlagSet {
	fs := flag.NewFlagSet("test", flag.ContinueOnError)
	fs.SetOutput(io.Discard)
	o.BindFlags(fs)
	return fs
}

func same(t *testing.T, got, want Options) {
	t.Helper()
	if got.flagged, got.unknown = 0, nil; !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func mentions(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("the error does not mention %q: %v", part, err)
		}
	}
}

func TestEveryFieldIsAFlagAndAVariable(t *testing.T) {
	var byFlag, byVariable Options
	var args []string
	for _, s := range settings {
		args = append(args, "--"+s.flag()+"="+s.example)
		t.Setenv(s.variable(), s.example)
	}
	if err := errors.Join(flags(&byFlag).Parse(args), byVariable.LoadEnv(), byFlag.validate()); err != nil {
		t.Fatal(err)
	}
	same(t, byFlag, byVariable)
	for i, v := 0, reflect.ValueOf(byFlag); v.Type().Field(i).Name != "Logger"; i++ {
		if v.Field(i).IsZero() {
			t.Errorf("no setting sets %s", v.Type().Field(i).Name)
		}
	}
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	for _, c := range []struct {
		variable string
		values   []string
		want     Options
	}{
		{"THROTTLE_PAUSE", []string{"1500ms", " 1.5s ", `"1500MS"`, "'1.5S'\r\n", "1500 ms", "“1s 500ms”", "\ufeff1.5s"}, Options{Pause: 1500 * time.Millisecond}},
		{"THROTTLE_PAUSE", []string{"", " \n", `""`, "0", "0s"}, Options{}},
		{"THROTTLE_MAX_CONCURRENT", []string{"10", "010", `" 10 "`, "+10\n"}, Options{MaxConcurrent: 10}},
		{"THROTTLE_HTTP_CACHE_SIZE", []string{"512Mi", "512MiB", " 512 mib\n", `"512MI"`, "0.5Gi", "524288Ki", "536870912", "536870912 B"}, Options{HTTPCacheSize: 512 << 20}},
		{"THROTTLE_HTTP_CACHE_SIZE", []string{"100M", "100m", "100MB", "100 mb", "0.1G", "100000k", "1e8"}, Options{HTTPCacheSize: 100e6}},
		{"THROTTLE_UPSTREAM", []string{"quay.io:reuse=30s", "quay.io: Reuse = 30 S"}, Options{Upstreams: map[string]UpstreamOptions{"quay.io": {Reuse: 30 * time.Second}}}},
		{"THROTTLE_QPS", []string{"0.5", ".5", "5e-1"}, Options{QPS: 0.5}},
		{"THROTTLE_BREAKER_DISABLED", []string{"true", "TRUE", "Yes", "oN", "1", `"True"`}, Options{BreakerDisabled: true}},
		{"THROTTLE_BREAKER_DISABLED", []string{"false", "No", "OFF", "0"}, Options{}},
		{"THROTTLE_CONTROLLER", []string{
			"pool:workers=5,pause=200ms;host:upstream=localhost:5000",
			" pool: Workers = 5 , pause='200MS'\r\nhost:upstream=localhost:5000\r\n",
			"pool:workers=5,host:upstream=localhost:5000,pool:pause=200ms,",
		}, Options{Controllers: map[string]ControllerOptions{"pool": {Workers: 5, Pause: 200 * time.Millisecond}, "host": {Upstream: "localhost:5000"}}}},
		{"THROTTLE_UPSTREAM", []string{"[::1]:5000:qps=2,burst=3"}, Options{Upstreams: map[string]UpstreamOptions{"[::1]:5000": {QPS: 2, Burst: 3}}}},
		{"THROTTLE_UPSTREAM", []string{
			"*.cloud.example:max-in-flight=10,tenant-qps=2;*:reserve=20%",
			"- *.cloud.example: Max-In-Flight = 10, TENANT-QPS=2.0\n\n- '*': reserve = 20 %\n",
		}, Options{Upstreams: map[string]UpstreamOptions{"*.cloud.example": {MaxInFlight: 10, TenantQPS: 2}, "*": {Reserve: 0.2}}}},
		{"THROTTLE_BREAKER_PATTERNS", []string{"a{1,2};b\r\nc\r\n"}, Options{BreakerPatterns: []string{"a{1,2};b", "c"}}},
	} {
		for _, value := range c.values {
			t.Run(fmt.Sprintf("%s=%q", c.variable, value), func(t *testing.T) {
				t.Setenv(c.variable, value)
				var o Options
				if err := o.LoadEnv(); err != nil {
					t.Fatal(err)
				}
				same(t, o, c.want)
			})
		}
	}
}

func TestABadValueNamesTheSettingTheValueAndAnExample(t *testing.T) {
	for name, values := range map[string][]string{
		"pause":            {"500", "-1s", "1,5s", "soon", "9999999h", "1d"},
		"max-concurrent":   {"-1", "1.5", "1,000", "99999999999999999999", "0x10"},
		"qps":              {"1,5", "NaN", "Inf", "-0.1", "5/s", "1e999"},
		"breaker-disabled": {"maybe"},
		"observe":          {"dry-run"},
		"min-interval":     {"10", "-10s"},
		"error-backoff":    {"30", "-30s"},
		"controller":       {"pool", "workers=5", "pool:worker=5", "pool:pause=5", "pool:workers=-1", ":workers=1"},
		"upstream":         {"quay.io:5", "quay.io:qps=1,5", "quay.io:qps=NaN"},
		"http-cache-size":  {"64", "0.4", "-1Mi", "1,5Gi", "Mi", "64Mbit", "2Ti", "1e30", "NaN", "Inf", "lots"},
		"breaker-patterns": {"(", "x*"},
	} {
		s := settings[slices.IndexFunc(settings, func(s setting) bool { return s.name == name })]
		for _, value := range values {
			t.Run(name+"="+value, func(t *testing.T) {
				var o Options
				mentions(t, flags(&o).Set(s.flag(), value), s.flag(), value, s.example)
				t.Setenv(s.variable(), value)
				mentions(t, o.LoadEnv(), s.variable(), value, s.example)
				same(t, o, Options{})
			})
		}
	}
}

func TestABadFieldOfAListSaysWhatIsWrong(t *testing.T) {
	for arg, cause := range map[string]string{
		"upstream=h:max-in-flight=-1":     `max-in-flight of "h" must not be negative`,
		"upstream=h:max-in-flight=1.5":    `max-in-flight of "h" must be a whole number`,
		"upstream=h:maxinflight=1":        `"maxinflight" is not one of burst, max-in-flight, qps, reserve, reuse, tenant-qps`,
		"upstream=h:tenant-qps=2/s":       `tenant-qps of "h" must be a number per second`,
		"upstream=h:tenant-qps=-2":        `tenant-qps of "h" must not be negative`,
		"upstream=h:reuse=30":             `reuse of "h" must be a number with a unit`,
		"upstream=h:reserve=20":           `reserve of "h" must be a percentage`,
		"upstream=h:reserve=0.2":          `reserve of "h" must be a percentage`,
		"upstream=h:reserve=100%":         `reserve of "h" must be at least 0% and under 100%`,
		"upstream=h:reserve=-5%":          `reserve of "h" must be at least 0% and under 100%`,
		"upstream=h:reserve=NaN%":         `reserve of "h" must be at least 0% and under 100%`,
		"upstream=*cloud.example:qps=5":   `"*cloud.example" must have a "*" only in place of whole labels`,
		"upstream=**.cloud.example:qps=5": `must have a "*" only in place of whole labels`,
		"upstream=localhost:*:qps=5":      `"localhost:*" must have a "*" only in place of whole labels`,
		"controller=*:pause=1s":           "patterns are for throttle-upstream only",
		"controller=a:min-interval=10":    `min-interval of "a" must be a number with a unit`,
		"controller=a:error-backoff=-1s":  `error-backoff of "a" must not be negative`,
	} {
		mentions(t, flags(&Options{}).Parse([]string{"--throttle-" + arg}), cause)
	}
	_, err := New(Options{MinInterval: -1, ErrorBackoff: -1, Upstreams: map[string]UpstreamOptions{"h": {MaxInFlight: -1, TenantQPS: math.Inf(1), Reserve: 20}}})
	mentions(t, err, "throttle-min-interval", "throttle-error-backoff", `max-in-flight of "h"`, `tenant-qps of "h"`, `reserve of "h"`)
}

func TestABurstWithNoRateIsRefused(t *testing.T) {
	running, err := New(Options{Registerer: prometheus.NewRegistry()})
	if err != nil {
		t.Fatal(err)
	}
	for args, cause := range map[string]string{
		"--throttle-burst=5":                                          "throttle-burst has no effect without throttle-qps",
		"--throttle-burst=5 --throttle-upstream=h:qps=1":              "throttle-burst has no effect without throttle-qps",
		"--throttle-upstream=h:burst=5":                               `burst of "h" has no effect without qps`,
		"--throttle-upstream=h:burst=5,tenant-qps=1 --throttle-qps=1": `burst of "h" has no effect without qps`,
	} {
		var o Options
		if err := flags(&o).Parse(strings.Fields(args)); err != nil {
			t.Fatal(err)
		}
		_, err := New(o)
		mentions(t, err, cause)
		mentions(t, running.Update(o), cause)
	}
}

func TestRepeatedFlagsAddUpToOneList(t *testing.T) {
	o := Options{Upstreams: map[string]UpstreamOptions{"from code": {QPS: 1}}}
	fs := flags(&o)
	if err := fs.Parse([]string{
		"--throttle-upstream=h:burst=5", "--throttle-upstream=*:qps=1", "--throttle-upstream=h:qps=2",
		"--throttle-breaker-patterns=spent", "--throttle-breaker-patterns=used up",
	}); err != nil {
		t.Fatal(err)
	}
	mentions(t, fs.Set("throttle-upstream", "qps=3"), "not of the form name:key=value")
	same(t, o, Options{Upstreams: map[string]UpstreamOptions{"h": {QPS: 2, Burst: 5}, "*": {QPS: 1}}, BreakerPatterns: []string{"spent", "used up"}})
}

func TestBindCoreFlagsLeavesOutOnlyTheCacheAndTheLogger(t *testing.T) {
	var o Options
	core := flag.NewFlagSet("test", flag.ContinueOnError)
	o.BindCoreFlags(core)
	var missing []string
	flags(&Options{}).VisitAll(func(f *flag.Flag) {
		if core.Lookup(f.Name) == nil {
			missing = append(missing, strings.TrimPrefix(f.Name, "throttle-"))
		}
	})
	want := "cache-failure-ttl cache-fetch-timeout cache-size cache-stale-limit cache-tag-ttl http-cache-size log-repeat-disabled log-repeat-window"
	if got := strings.Join(missing, " "); got != want {
		t.Errorf("left out %s, want %s", got, want)
	}
	t.Setenv("THROTTLE_QPS", "7")
	t.Setenv("THROTTLE_CACHE_SIZE", "50")
	if err := errors.Join(core.Parse([]string{"--throttle-observe", "--throttle-qps=2"}), o.LoadEnv()); err != nil {
		t.Fatal(err)
	}
	same(t, o, Options{Observe: true, QPS: 2, CacheSize: 50})
}

func TestAllFaultsComeAtOnce(t *testing.T) {
	t.Setenv("THROTTLE_PAUSE", "500")
	t.Setenv("THROTTLE_QPS", "1,5")
	t.Setenv("THROTTLE_WORKERS", "3")
	var o Options
	mentions(t, o.LoadEnv(), "THROTTLE_PAUSE", "THROTTLE_QPS")
	same(t, o, Options{})

	_, err := New(Options{
		Pause: -time.Second, QPS: math.NaN(), BreakerMinCooldown: time.Minute, BreakerMaxCooldown: time.Second,
		Controllers: map[string]ControllerOptions{"pool": {Workers: -2}},
	})
	mentions(t, err, "throttle-pause", "-1s", "throttle-qps", "NaN", "throttle-breaker-min-cooldown", "1m", `workers of "pool"`)
}

func TestAHugeValueIsRefusedBriefly(t *testing.T) {
	_, err := Options{}.WithData(map[string]string{"THROTTLE_BREAKER_PATTERNS": strings.Repeat("a", 10<<20)})
	if mentions(t, err, "longer than 65536 bytes"); err != nil && len(err.Error()) > 500 {
		t.Errorf("the error has %d bytes", len(err.Error()))
	}
}

func TestAURLInASettingIsRefusedWithoutItsCredentials(t *testing.T) {
	for _, name := range []string{
		"https://robot:s3cret@quay.io", "https://robot:a@s3cret==@quay.io", "robot:s3cret@quay.io", "https://quay.io/?token=s3cret",
	} {
		_, err := Options{}.WithData(map[string]string{"THROTTLE_UPSTREAM": name + ":qps=5"})
		if mentions(t, err, "not a URL"); strings.Contains(fmt.Sprint(err), "s3cret") {
			t.Error(err)
		}
	}
}

func TestValuesThatCannotMeanWhatTheySeemToAreRefused(t *testing.T) {
	_, err := Options{}.WithData(map[string]string{
		"THROTTLE_CONTROLLER":       "a:upstream=aws b:pause=1s",
		"THROTTLE_UPSTREAM":         "quay*.io:qps=5",
		"THROTTLE_BREAKER_PATTERNS": ".+",
	})
	mentions(t, err, `upstream of "a" must have no`, `"quay*.io" must have a "*" only`, "would match every error")
}

func TestAFlagBeatsItsVariableWhicheverIsReadFirst(t *testing.T) {
	t.Setenv("THROTTLE_PAUSE", "5s")
	t.Setenv("THROTTLE_QPS", "7")
	t.Setenv("THROTTLE_BURST", "2")
	t.Setenv("THROTTLE_CONTROLLER", "other:workers=9")
	args := []string{
		"--throttle-pause=0", "--throttle-burst=", "--throttle-breaker-disabled",
		"--throttle-controller", "pool:workers=5", "--throttle-controller=pool:pause=1s",
	}
	want := Options{QPS: 7, Burst: 2, BreakerDisabled: true, Controllers: map[string]ControllerOptions{"pool": {Workers: 5, Pause: time.Second}}}
	for name, parse := range map[string]func(*Options) error{
		"flag": func(o *Options) error { return flags(o).Parse(args) },
		"pflag": func(o *Options) error {
			fs := pflag.NewFlagSet("test", pflag.ContinueOnError)
			fs.AddGoFlagSet(flags(o))
			return fs.Parse(args)
		},
	} {
		t.Run(name, func(t *testing.T) {
			var first, last Options
			if err := errors.Join(parse(&first), first.LoadEnv(), last.LoadEnv(), parse(&last)); err != nil {
				t.Fatal(err)
			}
			same(t, first, want)
			same(t, last, want)
		})
	}
}

func TestHelpShowsTheVariableAndTheDefault(t *testing.T) {
	var help strings.Builder
	fs := flags(&Options{QPS: 4})
	fs.SetOutput(&help)
	fs.PrintDefaults()
	mentions(t, errors.New(help.String()), "-throttle-cache-tag-ttl duration", "THROTTLE_CACHE_TAG_TTL", "15m", "(default 4)")
}

func TestAnUnknownVariableIsAWarning(t *testing.T) {
	t.Setenv("THROTTLE_MAX_CONCURENT", "s3cret")
	t.Setenv("THROTTLE_SERVICE_HOST", "10.0.0.1")
	var lines []string
	o := Options{Registerer: prometheus.NewRegistry(), Logger: funcr.New(func(_, l string) { lines = append(lines, l) }, funcr.Options{})}
	if err := o.LoadEnv(); err != nil {
		t.Fatal(err)
	}
	if _, err := New(o); err != nil {
		t.Fatal(err)
	}
	if len(lines) != 2 || !strings.HasSuffix(lines[0], `"variable"="THROTTLE_MAX_CONCURENT" "nearest"="THROTTLE_MAX_CONCURRENT"`) {
		t.Errorf("lines: %q", lines)
	}
}

func TestDataBeatsFlagsAndLeavesTheOriginalAlone(t *testing.T) {
	var base Options
	if err := flags(&base).Parse([]string{"--throttle-max-concurrent=5", "--throttle-qps=3"}); err != nil {
		t.Fatal(err)
	}
	o, err := base.WithData(map[string]string{"THROTTLE_MAX_CONCURRENT": "2\n"})
	if err != nil {
		t.Fatal(err)
	}
	same(t, o, Options{MaxConcurrent: 2, QPS: 3})
	same(t, base, Options{MaxConcurrent: 5, QPS: 3})
}

func FuzzSettings(f *testing.F) {
	for i, s := range settings {
		f.Add(uint8(i), s.example)
	}
	f.Fuzz(func(t *testing.T, i uint8, value string) {
		s := settings[int(i)%len(settings)]
		o, err := Options{}.WithData(map[string]string{s.variable(): value})
		if err != nil {
			mentions(t, err, s.variable(), s.example)
		} else if err := o.validate(); err != nil && !strings.Contains(err.Error(), "has no effect without") { // another source may give the qps
			t.Errorf("%q was read, and is not valid: %v", value, err)
		}
	})
}
