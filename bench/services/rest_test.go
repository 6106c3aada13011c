package services

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"
	"time"
)

// kind returns the prefix that a key's name was made with.
func kind(k key) string {
	prefix, _, _ := strings.Cut(k.Name, "-")
	return prefix
}

// get fails as most clients do, with the status and the body and no headers.
func get(ctx context.Context, transport http.RoundTripper, urlPath string) error {
	resp, err := (&http.Client{Transport: transport}).Do(must(http.NewRequestWithContext(ctx, http.MethodGet, "https://api.test"+urlPath, nil)))
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		return fmt.Errorf("status %s: %s", resp.Status, body)
	}
	return err
}

// plainClient reads a key from the collection of its kind.
func plainClient(transport http.RoundTripper) call {
	return func(ctx context.Context, k key) error { return get(ctx, transport, "/v1/"+kind(k)+"/"+k.Name) }
}

// repeating is plainClient with several calls for each reconcile.
func repeating(calls int) func(http.RoundTripper) call {
	return func(transport http.RoundTripper) call {
		return func(ctx context.Context, k key) (err error) {
			for i := 0; i < calls && err == nil; i++ {
				err = plainClient(transport)(ctx, k)
			}
			return err
		}
	}
}

// unenforced counts down a fixed window, and serves whatever it says.
func unenforced(left int, period time.Duration) func() model {
	return func() model {
		quota := fullWindow(left, period)
		return func(w http.ResponseWriter, _ *http.Request) bool {
			quota.take()
			set(w, "X-RateLimit-Remaining", quota.left)
			set(w, "X-RateLimit-Reset", quota.end.Unix())
			return serveOr429(w, true, "")
		}
	}
}

// overstated announces ten times what it serves in a window.
func overstated() model {
	announced, enforced := fullWindow(1000, time.Minute), fullWindow(100, time.Minute)
	return func(w http.ResponseWriter, _ *http.Request) bool {
		announced.take()
		set(w, "X-RateLimit-Remaining", announced.left)
		set(w, "X-RateLimit-Reset", announced.end.Unix())
		return serveOr429(w, enforced.take(), `{"title":"Too Many Requests"}`)
	}
}

// emptyHetzner gives back one request a second, and its reset is when all are back.
func emptyHetzner() model {
	const limit = 3600
	requests := bucket(1, limit, 0)
	return func(w http.ResponseWriter, _ *http.Request) bool {
		allowed := requests.Allow()
		set(w, "RateLimit-Limit", limit)
		set(w, "RateLimit-Remaining", int(requests.Tokens()))
		set(w, "RateLimit-Reset", time.Now().Add(until(requests, limit)).Unix())
		return serveOr429(w, allowed, `{"error":{"code":"rate_limit_exceeded","message":"limit of 3600 requests per hour reached"}}`)
	}
}

// datadog has a fixed window for each collection, and names it.
func datadog() model {
	quotas := map[string]*window{
		"monitors":   fullWindow(100, 10*time.Second),
		"dashboards": fullWindow(300, time.Hour).leaving(1, 40*time.Minute),
	}
	return func(w http.ResponseWriter, r *http.Request) bool {
		name := path.Base(path.Dir(r.URL.Path))
		quota := quotas[name]
		allowed := quota.take()
		set(w, "X-RateLimit-Name", name)
		set(w, "X-RateLimit-Limit", quota.limit)
		set(w, "X-RateLimit-Period", seconds(quota.period))
		set(w, "X-RateLimit-Remaining", quota.left)
		set(w, "X-RateLimit-Reset", seconds(time.Until(quota.end)))
		return serveOr429(w, allowed, `{"errors":["Too many requests"]}`)
	}
}

// okta has a window of a minute, and sends no Retry-After.
func okta() model {
	quota := fullWindow(300, time.Minute)
	return func(w http.ResponseWriter, _ *http.Request) bool {
		allowed := quota.take()
		set(w, "X-Rate-Limit-Limit", quota.limit)
		set(w, "X-Rate-Limit-Remaining", quota.left)
		set(w, "X-Rate-Limit-Reset", quota.end.Unix())
		return serveOr429(w, allowed, `{"errorCode":"E0000047","errorSummary":"API call exceeded rate limit due to too many requests."}`)
	}
}

// ietf lists two policies, and reports on the second, which is the nearer to its limit.
func ietf() model {
	quota := fullWindow(300, time.Minute)
	return func(w http.ResponseWriter, _ *http.Request) bool {
		allowed := quota.take()
		set(w, "RateLimit-Policy", fmt.Sprintf(`"day";q=100000;w=86400, "minute";q=%d;w=%d`, quota.limit, seconds(quota.period)))
		set(w, "RateLimit", fmt.Sprintf(`"minute";r=%d;t=%d`, quota.left, seconds(time.Until(quota.end))))
		return serveOr429(w, allowed, `{"title":"Too Many Requests"}`)
	}
}

// ietfCache serves answers that it fetched two hours ago, when the quota ran out.
func ietfCache() model {
	return func(w http.ResponseWriter, _ *http.Request) bool {
		set(w, "Age", 7200)
		set(w, "RateLimit", `"hour";r=0;t=1800`)
		return serveOr429(w, true, "")
	}
}

const vaultHealth = "/v1/sys/health"

// vaultStandby answers a health check with 429. Its quota is counted by the second,
// and by default it sends no headers about it.
func vaultStandby(perSecond int) func() model {
	return func() model {
		quota := fullWindow(perSecond, time.Second)
		return func(w http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path == vaultHealth {
				answer(w, http.StatusTooManyRequests, jsonType, `{"initialized":true,"sealed":false,"standby":true}`)
				return false
			}
			return serveOr429(w, quota.take(), `{"errors":["request path \"secret\": rate limit quota exceeded"]}`)
		}
	}
}

// vaultClient checks the server's health, which a standby passes, and then reads.
func vaultClient(transport http.RoundTripper) call {
	return func(ctx context.Context, k key) error {
		if err := get(ctx, transport, vaultHealth); err != nil && !strings.Contains(err.Error(), `"standby":true`) {
			return err
		}
		return plainClient(transport)(ctx, k)
	}
}

var restScenarios = []scenario{
	{name: "hetzner-empty", service: emptyHetzner, client: plainClient, keys: keys("a", "servers", 100)},
	{name: "hetzner-three-calls", service: emptyHetzner, client: repeating(3), keys: keys("a", "servers", 50)},
	{name: "hetzner-no-context", service: emptyHetzner, client: withoutContext(repeating(3)), keys: keys("a", "servers", 50)},
	{name: "window-long-work", service: okta, client: repeating(400), keys: keys("a", "users", 2)},
	{name: "window-unenforced", service: unenforced(50, time.Hour), client: plainClient, keys: keys("a", "items", 400)},
	{name: "window-always-spent", service: unenforced(0, time.Minute), client: plainClient, keys: keys("a", "items", 400)},
	{name: "window-overstated", service: overstated, client: plainClient, keys: keys("a", "items", 300)},
	{name: "datadog", service: datadog, client: plainClient, keys: keys("a", "monitors", 600)},
	{name: "datadog-names", service: datadog, client: plainClient, untimed: keys("a", "dashboards", 5), keys: keys("a", "monitors", 20)},
	{name: "okta", service: okta, client: plainClient, keys: keys("a", "users", 800)},
	{name: "ietf", service: ietf, client: plainClient, keys: keys("a", "items", 800)},
	{name: "ietf-within-quota", service: ietf, client: plainClient, keys: keys("a", "items", 200)},
	{name: "ietf-cached", service: ietfCache, client: plainClient, keys: keys("a", "items", 200)},
	{name: "vault-standby", service: vaultStandby(1000), client: vaultClient, keys: keys("a", "secrets", 200)},
	{name: "vault-quota", service: vaultStandby(10), client: vaultClient, keys: keys("a", "secrets", 600)},
}
