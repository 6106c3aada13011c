package redact

import (
	"strings"
	"testing"
)

func TestCredentialsAreHidden(t *testing.T) {
	for text, want := range map[string]string{
		"https://robot:s3cret@quay.io/v2/":                     "https://***@quay.io/v2/",
		"https://s3cret@github.com/a/b.git":                    "https://***@github.com/a/b.git",
		"https://robot:a@s3/cr\"et==@quay.io:qps=5":            "https://***@quay.io:qps=5",
		"https://robot:s3?cret@quay.io":                        "https://***@quay.io",
		"a:qps=1; robot:s3cret@quay.io:qps=5":                  "a:qps=1; ***@quay.io:qps=5",
		`dial "robot:/s3cret@db": refused`:                     `dial "***@db": refused`,
		"s3cret:@quay.io and :s3cret@ghcr.io":                  "***@quay.io and ***@ghcr.io",
		"pulling robot:s3cret@quay.io/a:1@sha256:ab12 failed":  "pulling ***@quay.io/a:1@sha256:ab12 failed",
		`Get "https://cdn.test/blob?x=s3cret": 429`:            `Get "https://cdn.test/blob?***": 429`,
		"GET https://cdn.test/a@sha256:ab?s3cret: slow down":   "GET https://cdn.test/a@sha256:ab?*** slow down",
		"cannot fetch https://cdn.test/a?X-Amz-Signature=s3cr": "cannot fetch https://cdn.test/a?***",
		"https://quay.io/?t=s3cret:qps=5":                      "https://quay.io/?***",
		"quay.io?t=s3cret":                                     "quay.io?***",
	} {
		if got := Text(text); got != want {
			t.Errorf("%s\ngot  %s\nwant %s", text, got, want)
		}
	}
}

func TestOtherTextIsKept(t *testing.T) {
	for _, text := range []string{
		"",
		"Too many? Write to help@example.com, or see https://example.com/limits?plan=free for more.",
		"reading quay.io/ocp/release:4.19@sha256:ab12: toomanyrequests",
		"https://registry.test:5000/v2/a/manifests/b@sha256:ab12",
		"https://example.com/users/a@example.com",
		`{"code":429,"message":"slow down","contact":"help@example.com"}`,
		"(?i)budget (is )?spent",
	} {
		if got := Text(text); got != text {
			t.Errorf("%s\nbecame %s", text, got)
		}
	}
}

func FuzzAPasswordInAURLIsHidden(f *testing.F) {
	f.Add("failed: ", "a/b@c?d", " and so on")
	f.Fuzz(func(t *testing.T, before, password, after string) {
		const mark = "s3cret"
		if strings.Contains(before+after, mark) || strings.ContainsAny(password, " \t\n\f\r") || digest.MatchString(password) {
			t.Skip()
		}
		if got := Text(before + " https://robot:" + mark + password + "_" + mark + "@quay.io" + after); strings.Contains(got, mark) {
			t.Errorf("got %q", got)
		}
	})
}
