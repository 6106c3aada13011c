package imagecache

import (
	"strings"
	"testing"

	"github.com/distribution/reference"

	"github.com/reconcilethrottle/reconcile-throttle/breaker"
)

var (
	sha512Digest = "sha512:" + strings.Repeat("a", 128)

	validReferences = map[string]ref{
		"nginx":                        {"docker.io/library/nginx:latest", "docker.io"},
		"index.docker.io/nginx:1":      {"docker.io/library/nginx:1", "docker.io"},
		"registry-1.docker.io/nginx:1": {"docker.io/library/nginx:1", "docker.io"},
		"Docker.IO/nginx:V1":           {"docker.io/library/nginx:V1", "docker.io"},
		"LOCALHOST/app":                {"localhost/app:latest", "localhost"},
		"[::1]:5000/app":               {"[::1]:5000/app:latest", "[::1]:5000"},
		"quay.io:443/app:1":            {"quay.io:443/app:1", "quay.io"},
		app + "@" + digestOf("one"):    {appAt("one"), "quay.io"},
		"quay.io/app@" + sha512Digest:  {"quay.io/app@" + sha512Digest, "quay.io"},
	}
	invalidReferences = []string{
		"", " nginx", "nginx\n", "Nginx", "nginx:", "nginx@sha256:abc", "Team/app", "a_b.c/app", "quay.io//app",
		"toomanyrequests: 429 Too Many Requests", "https://quay.io/app", "\xff", "\u212a.io/app",
		strings.Repeat("a", 256), strings.Repeat("a", 300) + ".io/app",
		"user:hunter2@quay.io/app", "https://user:hunter2@quay.io/App", "hunter2@quay.io/App",
		"quay.io/App?token=hunter2", `{"auths":"hunter2"}`,
	}
)

func TestParse(t *testing.T) {
	for image, want := range validReferences {
		if got, err := parse(image); got != want || err != nil {
			t.Errorf("parse(%q) = %v, %v; want %v", image, got, err, want)
		}
	}
	for _, image := range invalidReferences {
		_, err := parse(image)
		if err == nil || strings.Contains(err.Error(), "hunter2") || breaker.Classify(err).Throttled {
			t.Errorf("parse(%q) = %v, want an ordinary error with no password", image, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	for image := range validReferences {
		f.Add(image)
	}
	for _, image := range invalidReferences {
		f.Add(image)
	}
	f.Fuzz(func(t *testing.T, image string) {
		if _, err := parse("user:hunter2@" + image); err != nil && strings.Contains(err.Error(), "hunter2") && !strings.HasPrefix(image, "sha") {
			t.Errorf("the password is in %q", err)
		}
		r, err := parse(image)
		if err != nil {
			if breaker.Classify(err).Throttled {
				t.Errorf("%q passes for throttling", err)
			}
			return
		}
		if again, err := parse(r.image); again != r || err != nil {
			t.Errorf("%v parses to %v, %v", r, again, err)
		}
		named, err := reference.ParseNamed(r.image)
		_, tagged := named.(reference.Tagged)
		if err != nil || tagged == isDigest(r.image) || len(r.image) > maxReferenceBytes {
			t.Errorf("%q is not canonical: %v", r.image, err)
		}
		if _, ok := withDigest(r.image, digestOf("one")); ok != tagged {
			t.Errorf("withDigest(%q) succeeds: %v, want %v", r.image, ok, tagged)
		}
	})
}
