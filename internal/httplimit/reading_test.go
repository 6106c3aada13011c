package httplimit

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
)

// now is Tue, 14 Nov 2023 22:13:20 GMT.
var now = time.Unix(1_700_000_000, 0)

// response takes its headers one to a line.
func response(status int, headers, body string) *http.Response {
	h := http.Header{}
	for line := range strings.Lines(headers) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
		h.Add(key, value)
	}
	return &http.Response{StatusCode: status, Header: h, Body: io.NopCloser(strings.NewReader(body))}
}

// read also checks that the caller still gets the whole body.
func read(t *testing.T, status int, headers, body string) Reading {
	t.Helper()
	resp := response(status, headers, body)
	reading := Read(resp, now)
	if rest, err := io.ReadAll(resp.Body); err != nil || string(rest) != body {
		t.Errorf("the caller got %d of %d bytes, and error %v", len(rest), len(body), err)
	}
	return reading
}

func protobufStatus(message string, causes ...metav1.StatusCause) string {
	var b bytes.Buffer
	scheme := runtime.NewScheme()
	status := &metav1.Status{Code: 429, Message: message, Details: &metav1.StatusDetails{Causes: causes}}
	if err := protobuf.NewSerializer(scheme, scheme).Encode(status, &b); err != nil {
		panic(err)
	}
	return b.String()
}

func gzipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = io.WriteString(w, text) // a Buffer takes everything
	_ = w.Close()
	return b.String()
}

type verdictCase struct {
	why           string
	status        int
	headers, body string
	wait          time.Duration
}

var refusals = []verdictCase{
	{why: "a bare 429", status: 429},
	{"seconds", 429, "Retry-After: 75", "", 75 * time.Second},
	{"a fraction", 429, "Retry-After: 0.25", "", 250 * time.Millisecond},
	{"a Go duration", 429, "Retry-After: 1m5s", "", 65 * time.Second},
	{"a date", 429, "Retry-After: Tue, 14 Nov 2023 22:15:20 GMT", "", 2 * time.Minute},
	{"an RFC 3339 time", 429, "Retry-After: 2023-11-14T22:13:50Z", "", 30 * time.Second},
	{"a Unix time", 429, "Retry-After: 1700000009", "", 9 * time.Second},
	{"a clock that is off", 429, "Date: Tue, 14 Nov 2023 03:00:00 GMT\nRetry-After: Tue, 14 Nov 2023 03:00:20 GMT", "", 20 * time.Second},
	{"a date that has passed", 429, "Retry-After: Mon, 13 Nov 2023 00:00:00 GMT", "", 0},
	{"a wait that is nonsense", 429, "Retry-After: NaN", "", 0},
	{"an endless wait", 429, "Retry-After: Inf", "", LongestWait},
	{"a wait partly spent in a cache", 429, "Retry-After: 100\nAge: 70", "", 30 * time.Second},
	{"a cached quota", 429, "RateLimit: \"a\";r=0;t=500\nAge: 600", "", 0},
	{"an outage with a wait", 503, "Retry-After: 12", "", 12 * time.Second},
	{"an outage with a wait, and quota left", 503, "Retry-After: 12\nX-RateLimit-Remaining: 9\nX-RateLimit-Reset: 900", "", 12 * time.Second},
	{"a 403 with a wait", 403, "Retry-After: 12", "", 12 * time.Second},
	{"the same with quota left, and a code", 403, "Retry-After: 12\nX-RateLimit-Remaining: 9", `{"error":"throttled"}`, 12 * time.Second},
	{"Vault under load", 503, "", `{"errors":["failed to create token: overloaded, try again later: internal error"]}`, 0},
	{"a model under load", 503, "", `{"error":{"code":503,"message":"The model is overloaded. Try later.","status":"UNAVAILABLE"}}`, 0},
	{"Envoy under load", 503, "", "envoy overloaded", 0},
	{"a status for load", 529, "", `{"type":"error","error":{"type":"overloaded_error"}}`, 0},
	{"API Gateway's limit", 429, "X-Amzn-ErrorType: LimitExceededException", "", 0},
	{"a limit on calls at once", 429, "X-Amzn-ErrorType: ConcurrencyLimitExceededException", "", 0},
	{"a 429 with a page of HTML", 429, "", "<html><body><h1>Slow down<br></h1>", 0},

	{"Azure's milliseconds beat its seconds", 429, "x-ms-retry-after-ms: 1500\nRetry-After: 2", "", 1500 * time.Millisecond},
	{"Azure's other milliseconds", 503, "retry-after-ms: 40", "", 40 * time.Millisecond},
	{"Azure Storage, to a HEAD", 503, "x-ms-error-code: ServerBusy", "", 0},
	{"Azure Storage, with a byte order mark", 503, "", "\ufeff<?xml version=\"1.0\" encoding=\"utf-8\"?><Error><Code>ServerBusy</Code></Error>", 0},
	{"AWS's milliseconds", 400, "X-Amzn-ErrorType: Throttling\nX-Amz-Retry-After: 2500", "", 2500 * time.Millisecond},
	{"Kinesis", 400, "", `{"__type":"LimitExceededException","message":"Rate exceeded for stream orders"}`, 0},
	{"a compressed body", 400, "Content-Encoding: gzip", gzipped(`{"__type":"ThrottlingException"}`), 0},
	{"JSON that goes on past what is read", 400, "", `{"__type":"Throttling","message":"` + strings.Repeat("x", 3*maxBodyBytes) + `"}`, 0},
	{"XML that goes on past what is read", 503, "", "<Error><Code>SlowDown</Code><Key>" + strings.Repeat("x", 3*maxBodyBytes), 0},

	{"Google's reason", 403, "", `{"error":{"errors":[{"reason":"other"},{"reason":"userRateLimitExceeded"}],"code":403}}`, 0},
	{"Google's daily limit", 403, "", `{"error":{"errors":[{"reason":"dailyLimitExceeded"}]}}`, 0},
	{"Google's ErrorInfo", 403, "", `{"error":{"status":"PERMISSION_DENIED","details":[{"reason":"RATE_LIMIT_EXCEEDED"}]}}`, 0},
	{"Google's status", 403, "", `{"error":{"status":"RESOURCE_EXHAUSTED"}}`, 0},
	{"Google's RetryInfo, in a list", 429, "", `[{"error":{"status":"RESOURCE_EXHAUSTED","details":[{"retryDelay":"17s"}]}}]`, 17 * time.Second},
	{"Cloud SQL", 400, "", `{"error":{"message":"Invalid request: Too many operations are being executed on the instance."}}`, 0},
	{"Keeper", 403, "", `{"message":"get_secret","error":"throttled"}`, 0},
	{"a registry's code on a 403", 403, "", `{"errors":[{"code":"TOOMANYREQUESTS"}]}`, 0},

	{"GitHub's primary limit", 403, "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1700000900", "", 15 * time.Minute},
	{"the same behind a proxy that drops headers", 403, "", `{"message":"API rate limit exceeded for user ID 7."}`, 0},
	{"GitHub's secondary limit", 403, "X-RateLimit-Remaining: 9\nX-RateLimit-Reset: 1700000900", `{"message":"You have exceeded a secondary rate limit."}`, time.Minute},
	{"the same as a 429", 429, "", `{"message":"You have exceeded a secondary rate limit."}`, time.Minute},
	{"the same in other words", 403, "", `{"message":"Slow down","documentation_url":"https://docs.test/rest#about-secondary-rate-limits"}`, time.Minute},
	{"the same with a wait", 403, "Retry-After: 5", `{"message":"You have exceeded a secondary rate limit."}`, 5 * time.Second},
	{"Okta", 429, "X-Rate-Limit-Remaining: 0\nX-Rate-Limit-Reset: 1700000033", `{"errorCode":"E0000047"}`, 33 * time.Second},
	{"Datadog", 429, "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 8", "", 8 * time.Second},
	{"GitLab", 429, "RateLimit-Remaining: 0\nRateLimit-Reset: 1700000040\nRateLimit-ResetTime: Tue, 14 Nov 2023 22:14:00 GMT", "Retry later\n", 40 * time.Second},
	{"Hetzner, whose reset is when the bucket is full", 429, "RateLimit-Remaining: 0\nRateLimit-Reset: 1700003600", "", 0},
	{"Docker Hub, which gives no reset", 429, "RateLimit-Limit: 200;w=21600\nRateLimit-Remaining: 0;w=21600", "", 0},
	{"the latest of the spent policies", 429, `RateLimit: "a";r=0;t=5, "b";r=0;t=700, "c";r=1;t=9000`, "", 700 * time.Second},
	{"Retry-After beats a reset", 429, "Retry-After: 3\nRateLimit: \"a\";r=0;t=50", "", 3 * time.Second},

	{"Vault's rate limit", 429, "", `{"errors":["request path \"kv/lease count quota exceeded\": rate limit quota exceeded"]}`, 0},
	{"OpenAI's rate limit", 429, "", `{"error":{"type":"requests","code":"rate_limit_exceeded"}}`, 0},
	{"the API server under load", 429, "Retry-After: 2", "Too many requests, please try again later.\n", 2 * time.Second},
	{"the same in protobuf", 429, "Retry-After: 2", protobufStatus("Too many requests, please try again later."), 2 * time.Second},
	{"a tenant's words excuse nothing", 429, "", `{"message":"too many writes to Cannot evict pod","object":{"standby":true,"code":"insufficient_quota"}}`, 0},
}

var others = []verdictCase{
	{why: "a success with a wait", status: 202, headers: "Retry-After: 10"},
	{why: "a success with a code", status: 200, headers: "X-Amzn-ErrorType: Throttling", body: `{"code":"Throttling"}`},
	{why: "a success that spends the quota", status: 200, headers: "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 9"},
	{why: "a 404 that spends the quota", status: 404, headers: "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 9"},
	{why: "a cached 403", status: 403, headers: "X-RateLimit-Remaining: 0\nAge: 5"},
	{why: "an outage", status: 503, body: "<Error><Code>ServiceUnavailable</Code></Error>"},
	{why: "a sealed Vault", status: 503, body: `{"errors":["Vault is sealed"]}`},
	{why: "a name in an outage", status: 503, body: `{"errors":["no route for kv/overloaded or \"overloaded\""]}`},
	{why: "a wait on every answer", status: 403, headers: "Retry-After: 60\nX-RateLimit-Remaining: 399"},
	{why: "the same in the IETF's format", status: 403, headers: "Retry-After: 60\nRateLimit: a;r=3;t=9"},
	{why: "the same on an outage", status: 503, headers: "Retry-After: 59\nX-RateLimit-Remaining: 399\nX-RateLimit-Reset: 1700000060"},
	{why: "an AWS service quota as a 429", status: 429, headers: "X-Amzn-ErrorType: ServiceQuotaExceededException:http://a.test/"},
	{why: "an AWS resource limit as a 429", status: 429, body: `{"__type":"com.amazonaws.a#ResourceLimitExceededException"}`},
	{why: "too many labels as a 429", status: 429, headers: "X-Amzn-ErrorType: TooManyLabelsException"},
	{why: "a lack of rights", status: 403, headers: "X-RateLimit-Remaining: 12", body: `{"message":"Must have admin rights"}`},
	{why: "an AWS quota on things", status: 400, body: `{"__type":"LimitExceededException","message":"Too many certificates"}`},
	{why: "a Google quota on things", status: 403, body: `{"error":{"errors":[{"reason":"quotaExceeded","message":"Quota 'CPUS' exceeded"}]}}`},
	{why: "a body that is not the gzip it claims", status: 400, headers: "Content-Encoding: gzip", body: "no"},

	{why: "a tenant's words in a message", status: 400, body: `{"__type":"ValidationException","message":"Rate exceeded is no valid name"}`},
	{why: "a tenant's words as a whole message", status: 400, body: `{"message":"ThrottlingException"}`},
	{why: "a tenant's words at the end of an error", status: 400, body: `{"error":"no queue named throttled"}`},
	{why: "a tenant's object", status: 400, body: `{"input":{"code":"Throttling","error":{"code":"SlowDown"}}}`},
	{why: "a tenant's XML in JSON", status: 400, body: `{"message":"<Error><Code>SlowDown</Code></Error>"}`},
	{why: "a tenant's XML in text", status: 400, body: `bad: <Error><Code>SlowDown</Code></Error>`},
	{why: "a tenant's XML in XML", status: 403, body: `<Error><Code>AccessDenied</Code><Key><Code>SlowDown</Code></Key></Error>`},
	{why: "a tenant's branch", status: 403, body: `{"message":"Branch 'You have exceeded a secondary rate limit' is protected"}`},

	{why: "a Vault standby", status: 429, body: `{"sealed":false,"standby":true,"version":"1.17.0"}`},
	{why: "Vault's count of leases", status: 429, body: `{"errors":["1 error occurred:\n\t* request path \"auth/login\": lease count quota exceeded\n\n"]}`},
	{why: "an unpaid bill", status: 429, body: `{"error":{"message":"Check your plan.","param":null,"code":"insufficient_quota"}}`},
	{why: "an eviction, by its cause", status: 429, headers: "Retry-After: 10", body: `{"details":{"causes":[{"reason":"DisruptionBudget"}]}}`},
	{why: "an eviction, by its message", status: 429, body: `{"kind":"Status","message":"Cannot evict pod as it would violate the budget."}`},
	{why: "an eviction in protobuf", status: 429, body: protobufStatus("no", metav1.StatusCause{Type: "DisruptionBudget"})},
	{why: "a watch cache in protobuf", status: 429, headers: "Retry-After: 1", body: protobufStatus("storage is (re)initializing")},
}

func TestRefusals(t *testing.T) {
	for refused, cases := range map[bool][]verdictCase{true: refusals, false: others} {
		for _, c := range cases {
			t.Run(c.why, func(t *testing.T) {
				if got := read(t, c.status, c.headers, c.body); got.Refused != refused || got.RetryAfter != c.wait {
					t.Errorf("got %+v, want refused %v and a wait of %v", got, refused, c.wait)
				}
			})
		}
	}
}

func TestAWSCodesInEveryProtocol(t *testing.T) {
	throttles := []string{
		"Throttling", "ThrottlingException", "ThrottledException", "RequestThrottled", "RequestThrottledException",
		"TooManyRequestsException", "ProvisionedThroughputExceededException", "TransactionInProgressException",
		"RequestLimitExceeded", "BandwidthLimitExceeded", "SlowDown", "PriorRequestNotComplete", "EC2ThrottledException",
		"KMSThrottlingFault", "DependencyThrottle", "ClientLimitExceededException", "ConnectionLimitExceededException",
		"ThrottledClientException", "APICallRateForCustomerExceeded", "CallRateLimitExceededException",
	}
	for _, code := range append(throttles, "AccessDenied", "VcpuLimitExceeded", "VpnConnectionLimitExceeded", "ServiceQuotaExceededException") {
		for _, form := range []struct{ headers, body string }{
			{headers: "X-Amzn-ErrorType: CODE"},
			{headers: "X-Amzn-ErrorType: CODE:http://internal.test/coral/a.b/"},
			{headers: "X-Amzn-Query-Error: AWS.Queues.CODE;Sender"},
			{body: `{"__type":"com.amazonaws.tables.v1#CODE"}`},
			{body: `{"Code":"CODE","Message":"no"}`},
			{body: "<?xml version=\"1.0\"?>\n<Error>\n <Code>CODE</Code>\n</Error>"},
			{body: `<ErrorResponse xmlns="https://sts.test/"><Error><Type>Sender</Type><Code>CODE</Code></Error></ErrorResponse>`},
			{body: "<Response><Errors><Error><Code>CODE</Code></Error></Errors></Response>"},
		} {
			headers, body := strings.Replace(form.headers, "CODE", code, 1), strings.Replace(form.body, "CODE", code, 1)
			for _, status := range []int{400, 403, 503} {
				if got := read(t, status, headers, body).Refused; got != slices.Contains(throttles, code) {
					t.Errorf("%d %s%s: refused is %v", status, headers, body, got)
				}
			}
		}
	}
}

func TestMessage(t *testing.T) {
	for _, c := range []struct {
		status              int
		headers, body, want string
	}{
		{429, "", `{"type":"urn:ietf:params:acme:error:rateLimited","detail":"Paused: visit https://ca.test/unpause"}`, "Paused: visit https://ca.test/unpause"},
		{429, "", `{"errors":[{"code":"TOOMANYREQUESTS","message":"Pull limit"}]}`, "Pull limit"},
		{503, "", "<Response><Errors><Error><Code>RequestLimitExceeded</Code><Message>No</Message></Error></Errors></Response>", "No"},
		{429, "", "Retry later\n", "Retry later"},
		{429, "", protobufStatus("Too many requests"), "Too many requests"},
		{400, "", `{"__type":"a#Throttling"}`, "Throttling"},
		{503, "x-ms-error-code: ServerBusy", "", "ServerBusy"},
		{429, "", "a" + strings.Repeat("é", 999), "a" + strings.Repeat("é", 255)},
		{429, "", "\xd9\xd9\xf7", ""},
		{403, "", `{"message":"no refusal"}`, ""},
	} {
		if got := read(t, c.status, c.headers, c.body).Message; got != c.want {
			t.Errorf("%d %q: got %q, want %q", c.status, c.body, got, c.want)
		}
	}
}

func TestAVaultStandbyAnswersAHead(t *testing.T) {
	for path, refused := range map[string]bool{"/v1/sys/health": false, "/v1/kv/a": true} {
		resp := &http.Response{StatusCode: 429, Request: &http.Request{Method: http.MethodHead, URL: &url.URL{Path: path}}}
		if got := Read(resp, now).Refused; got != refused {
			t.Errorf("%s: refused is %v", path, got)
		}
	}
}

func TestQuotas(t *testing.T) {
	const second = time.Second
	for _, c := range []struct {
		why, headers string
		want         []Quota
	}{
		{"none", "", nil},
		{"GitHub", "X-RateLimit-Limit: 30\nX-RateLimit-Remaining: 4\nX-RateLimit-Reset: 1700000050\nX-RateLimit-Resource: search",
			[]Quota{{"search", 30, 4, 50 * second, true, 0}}},
		{"Datadog", "X-RateLimit-Limit: 100\nX-RateLimit-Remaining: 99\nX-RateLimit-Reset: 7\nX-RateLimit-Name: monitors",
			[]Quota{{"monitors", 100, 99, 7 * second, true, 0}}},
		{"Okta, on a clock that is off", "Date: Tue, 14 Nov 2023 22:13:00 GMT\nX-Rate-Limit-Remaining: 1\nX-Rate-Limit-Reset: 1700000000",
			[]Quota{{"", 0, 1, 20 * second, true, 0}}},
		{"a reset in Unix milliseconds", "X-RateLimit-Remaining: 2\nX-RateLimit-Reset: 1700000004000", []Quota{{"", 0, 2, 4 * second, true, 0}}},
		{"a reset that has passed", "X-RateLimit-Remaining: 2\nX-RateLimit-Reset: 1600000000", []Quota{{Remaining: 2}}},
		{"Hetzner, in two spellings", "RateLimit-Limit: 3600\nRateLimit-Remaining: 3590\nRateLimit-Reset: 1700000010\nX-RateLimit-Remaining: 3590\nX-RateLimit-Reset: 1700000010",
			[]Quota{{"", 3600, 3590, 10 * second, false, second / 360}}},
		{"Docker Hub", "RateLimit-Limit: 200;w=21600\nRateLimit-Remaining: 61;w=21600", []Quota{{"", 200, 61, 108 * second, false, 108 * second}}},
		{"an early draft", "RateLimit-Limit: 10, 10;w=1, 50;w=60\nRateLimit-Remaining: 3\nRateLimit-Reset: 1", []Quota{{"", 10, 3, second, true, 0}}},
		{"draft 7", "RateLimit: limit=40, remaining=6, reset=25", []Quota{{"", 40, 6, 25 * second, true, 0}}},
		{"named policies", "RateLimit-Policy: \"burst\";q=10;w=1, \"daily\";q=900;w=86400\nRateLimit: \"daily\";r=800;t=60\nRateLimit: burst;r=9;t=1",
			[]Quota{{"burst", 10, 9, second, true, 0}, {"daily", 900, 800, 60 * second, true, 0}}},
		{"a policy with no reset", "RateLimit-Policy: \"a\";q=30;w=60\nRateLimit: \"a\";r=0", []Quota{{"a", 30, 0, 2 * second, false, 2 * second}}},
		{"a name that looks like parameters", `RateLimit: "a;r=0, b";r=5;t=2`, []Quota{{"a;r=0, b", 0, 5, 2 * second, true, 0}}},
		{"a policy on bytes", "RateLimit-Policy: \"a\";q=30;qu=\"content-bytes\"\nRateLimit: \"a\";r=5;t=9", nil},
		{"a long name", "X-RateLimit-Remaining: 1\nX-RateLimit-Name: a" + strings.Repeat("é", 99), []Quota{{Name: "a" + strings.Repeat("é", 31), Remaining: 1}}},
		{"too many policies", "RateLimit: " + strings.Repeat("a;r=5,", 20) + "b;r=1",
			append([]Quota{{Name: "b", Remaining: 1}}, slices.Repeat([]Quota{{Name: "a", Remaining: 5}}, maxQuotas-1)...)},
		{"a count that is nonsense", "RateLimit-Remaining: -1\nRateLimit-Reset: 40", nil},
		{"a shared cache", "RateLimit: \"a\";r=0;t=50\nAge: 1", nil},
		{"the client's cache", "X-RateLimit-Remaining: 0\nX-From-Cache: 1", nil},
		{"a cache that has just fetched it", "RateLimit: \"a\";r=0;t=50\nAge: 0", []Quota{{"a", 0, 0, 50 * second, true, 0}}},
	} {
		t.Run(c.why, func(t *testing.T) {
			for _, status := range []int{200, 429} {
				if got := read(t, status, c.headers, "").Quotas; !slices.Equal(got, c.want) {
					t.Errorf("on a %d: got %+v, want %+v", status, got, c.want)
				}
			}
		})
	}
}

func TestHowMuchOfABodyIsRead(t *testing.T) {
	for status, want := range map[int]int{200: 0, 404: 0, 500: 0, 400: maxBodyBytes, 429: maxBodyBytes} {
		body := strings.NewReader(strings.Repeat("[", 1<<20))
		Read(&http.Response{StatusCode: status, Body: io.NopCloser(body)}, now)
		if got := int(body.Size()) - body.Len(); got != want {
			t.Errorf("%d: read %d bytes, want %d", status, got, want)
		}
	}
}

func TestABodyKeepsItsErrorAndItsClose(t *testing.T) {
	broken := errors.New("connection reset")
	pipe, writer := io.Pipe()
	resp := &http.Response{StatusCode: 429, Body: struct {
		io.Reader
		io.Closer
	}{io.MultiReader(strings.NewReader("part"), iotest.ErrReader(broken)), pipe}}
	Read(resp, now)
	if text, err := io.ReadAll(resp.Body); string(text) != "part" || !errors.Is(err, broken) {
		t.Errorf("got %q and %v", text, err)
	}
	_ = resp.Body.Close()
	if _, err := fmt.Fprint(writer, "more"); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("the body was not closed: %v", err)
	}
}

func TestAStreamReachesTheCallerAsItArrives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body, server := io.Pipe()
		lines := []string{"at once\n", "after a minute\n", "after two\n"}
		go func() {
			for _, line := range lines {
				_, _ = io.WriteString(server, line) // the reader checks what arrives
				time.Sleep(time.Minute)
			}
		}()
		start := time.Now()
		resp := &http.Response{StatusCode: 403, Body: body}
		Read(resp, now)
		stream := bufio.NewReader(resp.Body)
		for i, due := range []time.Duration{maxBodyWait, time.Minute, 2 * time.Minute} {
			if line, err := stream.ReadString('\n'); line != lines[i] || time.Since(start) != due {
				t.Errorf("got %q and %v after %v, want %q after %v", line, err, time.Since(start), lines[i], due)
			}
		}
		time.Sleep(time.Minute)
	})
}

// The bubble fails if a goroutine is left waiting for the body.
func TestARefusalWhoseBodyNeverComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body, _ := io.Pipe()
		resp := &http.Response{StatusCode: 429, Body: body}
		if !Read(resp, now).Refused {
			t.Error("it is no refusal")
		}
		_ = resp.Body.Close()
	})
}

func FuzzRead(f *testing.F) {
	for _, c := range slices.Concat(refusals, others) {
		if len(c.body) < maxBodyBytes {
			f.Add(c.status, c.headers, c.body)
		}
	}
	f.Fuzz(func(t *testing.T, status int, headers, body string) {
		got := read(t, status, headers, body)
		succeeded := status > 0 && status < http.StatusBadRequest
		if got.RetryAfter < 0 || got.RetryAfter > 0 && !got.Refused || got.Refused && succeeded || len(got.Quotas) > maxQuotas {
			t.Errorf("got %+v", got)
		}
		for _, q := range got.Quotas {
			if q.Limit < 0 || q.Remaining < 0 || q.Reset < 0 || q.Exact && q.Reset == 0 || len(q.Name) > maxNameBytes || !utf8.ValidString(q.Name) {
				t.Errorf("got %+v", q)
			}
		}
		quoted := fmt.Sprintf(`{"code":"Invalid","message":%q,"value":%q}`, "bad value "+body, body)
		if read(t, http.StatusBadRequest, "", quoted).Refused {
			t.Errorf("a tenant's words were a refusal: %s", quoted)
		}
	})
}
