package services

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/go-github/v93/github"
)

// gitHub has an hourly quota for each credential and resource. Those that used
// names, as "credential/resource", start partly spent. It also has the secondary
// limit on creating content, which no header announces.
func gitHub(used string, left int, reset time.Duration) func() model {
	const hourly, creationsAMinute = 5000, 80
	return func() model {
		quotas := map[string]*window{used: fullWindow(hourly, time.Hour).leaving(left, reset)}
		creations := fullWindow(creationsAMinute, time.Minute)
		return func(w http.ResponseWriter, r *http.Request) bool {
			resource := "core"
			if r.URL.Path == "/graphql" {
				resource = "graphql"
			}
			name := tenantOf(r) + "/" + resource
			if quotas[name] == nil {
				quotas[name] = fullWindow(hourly, time.Hour)
			}
			quota := quotas[name]
			// An unchanged answer is free, but is refused like any other once the quota is spent.
			unchanged := r.Header.Get("If-None-Match") != ""
			allowed := quota.take()
			if allowed && unchanged {
				quota.left++
			}
			set(w, "X-RateLimit-Limit", quota.limit)
			set(w, "X-RateLimit-Remaining", quota.left)
			set(w, "X-RateLimit-Reset", quota.end.Unix())
			set(w, "X-RateLimit-Resource", resource)
			switch {
			case !allowed && resource == "graphql":
				answer(w, http.StatusOK, jsonType, `{"errors":[{"type":"RATE_LIMITED","message":"API rate limit exceeded for user ID 1."}]}`)
			case !allowed:
				answer(w, http.StatusForbidden, jsonType, `{"message":"API rate limit exceeded for user ID 1."}`)
			case resource == "core" && r.Method == http.MethodPost && !creations.take():
				answer(w, http.StatusForbidden, jsonType,
					`{"message":"You have exceeded a secondary rate limit.","documentation_url":"https://docs.test/#about-secondary-rate-limits"}`)
			case unchanged:
				w.WriteHeader(http.StatusNotModified)
				return false
			default:
				return serveOr429(w, true, "")
			}
			return true
		}
	}
}

const tokenPrefix = "dummy-"

// tenantOf names a request's tenant, for which there is one token each.
func tenantOf(r *http.Request) string {
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "+tokenPrefix)
}

// goGitHub keeps a client for each namespace, since a client remembers its quota.
// A key's name says what it asks for.
func goGitHub(transport http.RoundTripper) call {
	endpoint := "https://github.test/"
	var mu sync.Mutex
	clients := map[string]*github.Client{}
	return func(ctx context.Context, k key) error {
		mu.Lock()
		if clients[k.Namespace] == nil {
			clients[k.Namespace] = must(github.NewClient(
				github.WithTransport(transport), github.WithURLs(&endpoint, &endpoint), github.WithAuthToken(tokenPrefix+k.Namespace),
				// Without this, the client waits out a secondary limit until the hourly reset.
				github.WithMaxSecondaryRateLimitRetryAfterDuration(time.Minute)))
		}
		c := clients[k.Namespace]
		mu.Unlock()

		switch kind(k) {
		case "query":
			return queryGraphQL(ctx, c)
		case "fork":
			_, _, err := c.Repositories.CreateFork(ctx, k.Namespace, k.Name, github.CreateForkRequest{})
			return err
		}
		if _, _, err := c.Repositories.Get(ctx, k.Namespace, k.Name); err != nil {
			return err
		}
		_, _, err := c.Repositories.ListLanguages(ctx, k.Namespace, k.Name)
		return err
	}
}

// pollGitHub asks whether a repository has changed, with a client that remembers no quota.
func pollGitHub(transport http.RoundTripper) call {
	return func(ctx context.Context, k key) error {
		req := must(http.NewRequestWithContext(ctx, http.MethodGet, "https://github.test/repos/"+k.String(), nil))
		req.Header.Set("Authorization", "Bearer "+tokenPrefix+k.Namespace)
		if kind(k) == "cached" {
			req.Header.Set("If-None-Match", `"v1"`)
		}
		resp, err := transport.RoundTrip(req)
		if err != nil {
			return err
		}
		defer func() { _ = resp.Body.Close() }()
		if resp.StatusCode == http.StatusNotModified {
			return nil
		}
		return github.CheckResponse(resp)
	}
}

func queryGraphQL(ctx context.Context, c *github.Client) error {
	var reply struct{ Errors []struct{ Message string } }
	req := must(c.NewRequest(ctx, http.MethodPost, "graphql", map[string]string{"query": "{viewer{login}}"}))
	if _, err := c.Do(req, &reply); err != nil {
		return err
	}
	if len(reply.Errors) > 0 {
		return errors.New(reply.Errors[0].Message)
	}
	return nil
}

// oneSpentCredential has a tenant whose last request is served, so that go-github
// itself refuses the next.
var oneSpentCredential = scenario{
	name: "github-credential", service: gitHub("spent/core", 1, 24*time.Minute), client: goGitHub,
	untimed: keys("spent", "repo", 20), keys: slices.Concat(keys("b", "repo", 50), keys("c", "repo", 50)),
}

var gitHubScenarios = []scenario{
	{name: "github-primary", service: gitHub("a/core", 200, 10*time.Minute), client: goGitHub, keys: keys("a", "repo", 300)},
	{name: "github-secondary", service: gitHub("", 0, 0), client: goGitHub, keys: keys("a", "fork", 200)},
	{name: "github-resources", service: gitHub("a/graphql", 1, 40*time.Minute), client: goGitHub,
		untimed: keys("a", "query", 5), keys: keys("a", "repo", 20)},
	{name: "github-conditional", service: gitHub("a/core", 3, 10*time.Minute), client: pollGitHub, keys: keys("a", "cached", 200)},
	{name: "github-conditional-spent", service: gitHub("a/core", 20, 10*time.Minute), client: pollGitHub,
		keys: slices.Concat(keys("a", "repo", 50), keys("a", "cached", 100))},
	oneSpentCredential,
}
