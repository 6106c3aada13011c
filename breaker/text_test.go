package breaker

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

type textCase struct{ reason, text string }

func TestClassifyThrottledText(t *testing.T) {
	checkTexts(t, true, []textCase{
		{"a registry's bare code", "toomanyrequests"},
		{"a registry's code ends the chain", "resolving registry.test/shop/cart:2: toomanyrequests"},
		{"a registry's code, with words of its own", "pulling cart: toomanyrequests: Data limit exceeded"},
		{"a registry's code in capitals", "GET https://registry.test/v2/: TOOMANYREQUESTS: come back tomorrow"},
		{"a registry's JSON body", `copying layer: {"errors":[{"code":"TOOMANYREQUESTS","message":"no"}]}`},
		{"docker's list", "errors:\nunauthorized: sign in\ntoomanyrequests: later\n"},
		{"a flattened aggregate", `[secrets "a" not found, toomanyrequests: later]`},
		{"a pull limit in words", "You have reached your unauthenticated pull rate limit."},
		{"a registry's limit for each minute", "Identity 7f3 exceeded the per-minute read allowance of this registry"},
		{"an AWS code and no telling words", "api error PriorRequestNotComplete: an earlier change is pending"},
		{"S3", "upload: SlowDown: Please reduce your request rate.\n\tstatus code: 503"},
		{"DynamoDB", "PutItem, StatusCode: 400, ProvisionedThroughputExceededException: table is busy"},
		{"an AWS code with its side", "launch failed: Client.RequestLimitExceeded"},
		{"an AWS code in brackets", "An error occurred (ThrottlingException) when calling ListRoles"},
		{"a code in XML", "<Error><Code>SlowDown</Code></Error>"},
		{"a code with a detail", "SDK.ServerError\nErrorCode: Throttling.User\nRequestId: 1"},
		{"Azure's banner", "PUT https://arm.test/x\n-----\nRESPONSE 429: \nERROR CODE UNAVAILABLE"},
		{"Azure's autorest", `Failure sending request: StatusCode=0 -- Original Error: Code="TenantRequestsThrottled"`},
		{"Azure storage", "RESPONSE 503: 503 Egress is over the account limit."},
		{"an Azure message", `Code="OperationNotAllowed" Message="Rejected because too many requests have been received."`},
		{"Azure in words", "The request is being throttled as the limit has been reached for operation type - List"},
		{"a Google reason", "googleapi: Error 403: Slow, userRateLimitExceeded"},
		{"a Google quota with a period", "Error 403: Quota exceeded for quota group 'ReadGroup' and limit 'Reads per user per 100 seconds' of service 'x'"},
		{"a Google daily quota", "Quota exceeded for quota metric 'Queries' and limit 'Queries per day' of service 'dns.test'"},
		{"a Google operation rate", "Operation rate exceeded for resource 'projects/p/disks/d'. Too frequent operations"},
		{"Google's stock gRPC text", "rpc error: code = ResourceExhausted desc = Resource has been exhausted (e.g. check quota)."},
		{"GitHub's abuse limit, in a quoted body", `403 Forbidden body: "{\n  \"message\": \"You have triggered an abuse detection mechanism.\"\n}"`},
		{"GitHub's GraphQL", "API rate limit already exceeded for user ID 7."},
		{"GitHub's GraphQL type", `{"errors":[{"type":"RATE_LIMITED"}]}`},
		{"GitLab's status after its URL", "GET https://git.test/api/v4/projects: 429 {message: later}"},
		{"GitLab's endpoint limit", "This endpoint has been requested too many times."},
		{"Vault's status", "URL: PUT https://vault.test/v1/pki/issue\nCode: 429. Raw Message:\n\nno"},
		{"Vault relaying", "1 error occurred:\n\t* upstream rate limited\n\n"},
		{"an ACME problem type", "acme: urn:ietf:params:acme:error:rateLimited :: Service busy"},
		{"ACME in words", `too many failed authorizations (5) for "shop.test" in the last 1h0m0s`},
		{"gRPC middleware", "rpc error: code = ResourceExhausted desc = /a.B/C is rejected by grpc_ratelimit middleware"},
		{"gRPC naming a rate", "rpc error: code = ResourceExhausted desc = namespace rps is over budget"},
		{"etcd", "etcdserver: too many requests"},
		{"Vault under load", "Code: 503. Errors:\n\n* failed to create token: overloaded, try again later: internal error"},
		{"an AWS fault", "DependentServiceRequestThrottlingFault: wait\n\tstatus code: 400"},
		{"a limit with a period", "Resource Manager write per hour limit reached."},
		{"a status line", "proxy said HTTP/1.1 429"},
		{"a bare status", "unexpected status 429"},
		{"a status with no space", "request failed, status:429, body: none"},
		{"a printed struct", "call failed: &{StatusCode:429 Body:}"},
		{"a JSON status", `{"status": 429, "title": "no"}`},
		{"go-swagger", "[GET /projects][429] listProjects default"},
		{"OpenStack", "Expected HTTP response code [200] when accessing [GET https://nova.test/servers], but got 429 instead"},
		{"a returned status", "webhook returned 429"},
		{"a status before its text", "Create: 429 API Rate limit exceeded"},
		{"an HTML page", "<html><title>429 Too Many Requests</title></html>"},
		{"a requoted error", `job failed: "fetch: status code 429"`},
		{"an apostrophe opens no quote", "couldn't list the users' keys: rate limit reached"},
		{"a status after its source", "unexpected status code from registry: 429"},
		{"one word and advice", "ratelimited: try later"},
		{"a hyphen", "API rate-limit exceeded"},
		{"ACME under load", "503 urn:ietf:params:acme:error:rateLimited: come back later"},
		{"Vertex", "rpc error: code = ResourceExhausted desc = Resource exhausted. Try again later."},
		{"Cosmos DB", `{"Errors":["Request rate is large."]}`},
		{"Octokit", "Request quota exhausted for request GET /orgs"},
		{"a code after a denial", "pull access denied: toomanyrequests"},
		{"a code as gRPC's description", "rpc error: code = Unavailable desc = local_rate_limited"},
		{"an OAuth error", `oauth2: "too_many_requests"`},
		{"frequent calls", "Your requests are too frequent."},
		{"Envoy", "upstream connect error: local_rate_limited"},
		{"a refusal after an eviction", "[Cannot evict pod as it would violate the pod's disruption budget., fetch: HTTP 429]"},
	})
}

func TestClassifyOrdinaryText(t *testing.T) {
	checkTexts(t, false, []textCase{
		{"nothing", ""},
		{"x/time/rate", "rate: Wait(n=1) would exceed context deadline"},
		{"x/time/rate, wrapped", "rate limit exceeded: rate: Wait(n=3) exceeds limiter's burst 1"},
		{"client-go's limiter", "list pods: client rate limiter Wait returned an error: context canceled"},
		{"client-go's notice", "Waited for 2s due to client-side throttling, not priority and fairness"},
		{"Azure's own limiter", `azure cloud provider rate limited(read) for operation "DiskGet"`},
		{"the same in older words", "azure - ARM rate limited(write) for operation:NSGCreate"},
		{"an AWS quota as a 429", "operation error OAM: CreateLink, https response error StatusCode: 429, RequestID: 1, ServiceQuotaExceededException: no"},
		{"a limiter that says it is the client's", "client-side rate limit exceeded"},
		{"gobreaker", "too many requests"},
		{"gobreaker, named", "circuit breaker is half-open: too many requests"},
		{"a wait that timed out", "waiting for rate limit: context deadline exceeded"},
		{"an eviction with its status", "status 429: Cannot evict pod as it would violate the pod's disruption budget."},
		{"a watch cache", `{"message":"storage is (re)initializing","reason":"TooManyRequests","code":429}`},
		{"Vault's count of leases", "Code: 429. Errors:\n\n* 1 error occurred:\n\t* request path \"auth/login\": lease count quota exceeded"},
		{"an AWS quota", "api error VcpuLimitExceeded: You have requested more vCPU capacity than your limit allows"},
		{"an Azure quota", `Code="QuotaExceeded" Message="Operation results in exceeding approved Total Regional Cores quota"`},
		{"a Google quota", "Quota 'SSD_TOTAL_GB' exceeded. Limit: 500.0 in region europe-west1."},
		{"a ResourceQuota", "exceeded quota: compute, requested: requests.memory=2Gi, limited: requests.memory=1Gi"},
		{"a full volume", "rpc error: code = ResourceExhausted desc = no space left in pool"},
		{"too many of something else", "accept: too many open files"},
		{"CPU", "the container's CPU is being throttled"},
		{"a CPU alert", "firing: CPUThrottlingHigh"},
		{"another rate", "canary halted: error rate exceeded"},
		{"a count of rules", "exceeded the maximum of rate limit rules"},
		{"a setting", "rate limit of zero cannot be reached"},
		{"a setting that failed", "failed to update rate limit policy: conflict"},
		{"a count", "listing returned 429 items"},
		{"a leading count", "sync: 429 objects are out of date"},
		{"a size", "wrong size: expected 512 bytes, received 429"},
		{"a status that did not come", "probe: expected status 429, got 200"},
		{"a duration", "timed out after 429 ms"},
		{"a pull request", "merging #429: not mergeable"},
		{"an address", "dial tcp 10.0.0.1:429: i/o timeout"},
		{"an image named for a status", "pulling status:429: manifest unknown"},
		{"a query", "GET https://a.test/x?status=429&e=(TooManyRequests): EOF"},
		{"a name before a colon", "fetching secret toomanyrequests: timeout"},
		{"a name in a clause of its own", `resolving "toomanyrequests": toomanyrequests: not found`},
		{"a name in a list", "waiting for: [a, toomanyrequests, b]"},
		{"a name before a verb", "deployment rate-limit exceeded its progress deadline"},
		{"a name before another limit", "job rate: limit exceeded"},
		{"a role named for a code", "role ThrottlingException cannot be assumed"},
		{"a kind", "no handler for apps.test/v1, Kind=Throttling"},
		{"a kind that opens a message", "ClusterThrottle: the selector is empty"},
		{"a field", "spec.rateLimited: Required value"},
		{"a quoted value", `spec.note: Invalid value: "429 Too Many Requests": too long`},
		{"a quoted value with quotes in it", `label "x\" status 429 \"y" is too long`},
		{"a single-quoted value", "no template 'rate limit exceeded'"},
		{"a value where a code could be", `unknown reason "TooManyRequests"`},
		{"a user's object", `spec.reply: Invalid value: {"status":429,"message":"too many requests"}: immutable`},
		{"a value inside a server's message", `Message="no bucket \"rate limit exceeded\""`},
		{"a reference that is repeated unquoted", "could not parse reference: x\n429 Too Many Requests; retry after 1h"},
		{"a reference with a scheme", "image reference must not contain a URL scheme (http:// or https://): http://a status 429; use name.Insecure"},
		{"a reference that is a code", "could not parse reference: TooManyRequests"},
		{"a tag that is repeated unquoted", "tag can only contain the characters `abc`: rate limit exceeded"},
		{"a frequent schedule", `schedule "* * * * *" is too frequent`},
		{"frequent restarts", "the sidecar restarted too frequently"},
		{"a status as a setting", "webhook denied the request: status code 429 is not allowed"},
		{"Vault's standby", "Code: 429. Raw Message:\n\n{\"sealed\":false,\"standby\":true}"},
		{"a feature gate", "unknown feature gate: WriteThrottling"},
		{"a line number", "parsing /etc/app.yaml: 429: unexpected token"},
		{"a value that was cut short", `bad title "too many requests to`},
	})
}

// checkTexts also checks that wrapping or flattening a message changes nothing.
func checkTexts(t *testing.T, throttled bool, cases []textCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.reason, func(t *testing.T) {
			err := errors.New(c.text)
			forms := []error{err, fmt.Errorf("syncing: %w", err)}
			if c.text != halfOpenText {
				forms = append(forms, fmt.Errorf("syncing: %v", err))
			}
			for _, err := range forms {
				if got, want := Classify(err), (Signal{Throttled: throttled}); got != want {
					t.Errorf("Classify(%q) = %+v, want %+v", err, got, want)
				}
			}
		})
	}
}

// TestNamesNeverSignal draws from fixed seeds, so that a failure repeats.
func TestNamesNeverSignal(t *testing.T) {
	parts := rapid.SampledFrom([]string{
		"429", "toomanyrequests", "ratelimit", "ratelimited", "rate", "limit", "exceeded", "too", "many", "requests",
		"throttling", "throttled", "slowdown", "status", "code", "error", "http", "retry", "after", "retryafter", "24h",
	})
	joined := func(separators ...string) *rapid.Generator[string] {
		return rapid.Custom(func(t *rapid.T) string {
			return strings.Join(rapid.SliceOfN(parts, 1, 4).Draw(t, "parts"), rapid.SampledFrom(separators).Draw(t, "separator"))
		})
	}
	name, value := joined("", "-", "."), joined(" ", ": ", `" `, "\n", `\`, "' ", "_")
	subjects := rapid.Custom(func(t *rapid.T) string {
		a, b := name.Draw(t, "a"), name.Draw(t, "b")
		return rapid.SampledFrom([]string{
			"secret " + a,
			"object " + a + "/" + b,
			"image " + a + ":" + b,
			"image registry.test:429/" + a + "@sha256:429",
			"GET https://" + a + "/v2/x/manifests/" + b + "?" + a + "=" + b,
			fmt.Sprintf("annotation %q", value.Draw(t, "value")),
			fmt.Sprintf("spec.%s: Invalid value: %q", a, value.Draw(t, "value")),
		}).Draw(t, "subject")
	})
	for seed := range 3000 {
		subject := subjects.Example(seed)
		for text, want := range map[string]Signal{
			"reading " + subject + ": unexpected EOF":        {},
			subject + " not found":                           {},
			"reading " + subject + ": 429 Too Many Requests": {Throttled: true},
		} {
			if got := Classify(errors.New(text)); got != want {
				t.Errorf("Classify(%q) = %+v, want %+v", text, got, want)
			}
		}
	}
}
