package imagecache_test

import (
	"context"
	"fmt"
	"log"
	"maps"
	"strings"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/imagecache"
)

// fetchLabels and headDigest stand for calls of a registry client.
func fetchLabels(_ context.Context, image string, _ []byte) (map[string]string, error) {
	fmt.Println("GET", image)
	return map[string]string{"version": "1.29"}, nil
}

func headDigest(_ context.Context, image string, _ []byte) (string, error) {
	fmt.Println("HEAD", image)
	return "sha256:" + strings.Repeat("0", 64), nil
}

func Example() {
	ctx, pullSecret := context.Background(), []byte(`{"auths":{}}`)
	t, err := throttle.New(throttle.Options{})
	if err != nil {
		log.Fatal(err)
	}

	cache := imagecache.New(t, "labels", fetchLabels,
		imagecache.WithResolver(headDigest),
		imagecache.WithClone(maps.Clone[map[string]string]),
	)
	defer cache.Close()

	for _, image := range []string{"nginx", "docker.io/library/nginx:latest"} {
		labels, err := cache.Lookup(ctx, image, pullSecret)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(labels["version"])
	}
	// Output:
	// HEAD docker.io/library/nginx:latest
	// GET docker.io/library/nginx@sha256:0000000000000000000000000000000000000000000000000000000000000000
	// 1.29
	// 1.29
}
