package httpcache_test

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/reconcilethrottle/reconcile-throttle/throttle"
	"github.com/reconcilethrottle/reconcile-throttle/wrappers/httpcache"
)

func Example() {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		fmt.Println(req.Method, req.URL)
		_, _ = io.WriteString(w, "1.29")
	}))
	defer api.Close()

	// This is --throttle-upstream='*:reuse=30s'.
	t, err := throttle.New(throttle.Options{Upstreams: map[string]throttle.UpstreamOptions{"*": {Reuse: 30 * time.Second}}})
	if err != nil {
		log.Fatal(err)
	}
	cache := httpcache.New(t, api.Client().Transport)
	defer cache.Close()
	client := &http.Client{Transport: cache}

	for range 2 {
		resp, err := client.Get(api.URL + "/version")
		if err != nil {
			log.Fatal(err)
		}
		version, _ := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		fmt.Println(string(version))
	}
	// Output:
	// GET /version
	// 1.29
	// 1.29
}
