package release

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
)

func TestTheMirrorIsAskedFirstAndThenTheSource(t *testing.T) {
	const mirror = "mirror.test:5000"
	digest := "@sha256:" + strings.Repeat("a", 64)
	for _, c := range []struct {
		image       string
		mirrorError error
		want        []string
	}{
		{"source.test/os/release:1", nil, []string{mirror + "/os/release:1"}},
		{"source.test/os/release" + digest, nil, []string{mirror + "/os/release" + digest}},
		{"source.test/os/release:1", errors.New("429 Too Many Requests"), []string{mirror + "/os/release:1", "source.test/os/release:1"}},
	} {
		var asked []string
		lookup, err := WithMirror(mirror, func(_ context.Context, image string, _ []byte) (Info, error) {
			asked = append(asked, image)
			if strings.HasPrefix(image, mirror) && c.mirrorError != nil {
				return Info{}, c.mirrorError
			}
			return Info{Version: "1"}, nil
		})
		if err != nil {
			t.Fatal(err)
		}
		info, err := lookup(t.Context(), c.image, nil)
		if err != nil || info.Version != "1" || !slices.Equal(asked, c.want) {
			t.Errorf("%s: got %+v, %v after asking for %q, want %q", c.image, info, err, asked, c.want)
		}
	}
}

func TestAMirrorThatIsNotAHostIsAnError(t *testing.T) {
	for _, mirror := range []string{"", "https://mirror.test", "mirror.test/path"} {
		_, err := WithMirror(mirror, nil)
		if err == nil {
			t.Errorf("%q was accepted", mirror)
		}
	}
}
