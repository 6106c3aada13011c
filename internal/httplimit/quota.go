package httplimit

import (
	"cmp"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Quota is an allowance of requests that a response announces.
type Quota struct {
	// Name is the resource or policy that the service names, or "". It is valid
	// UTF-8 of at most 64 bytes.
	Name string
	// Limit is the whole allowance, or zero if it was not given. Remaining is how
	// much of it is left.
	Limit, Remaining int
	// Reset is the time until the announced reset, or zero if that is unknown or
	// has passed. For a bare window, such as Docker Hub's w=21600, it is the time
	// for one request to come back.
	Reset time.Duration
	// Exact reports that the format promises that nothing returns before Reset.
	// If not, Reset may be when a bucket that refills steadily is full again.
	//
	// A reset is exact when it is written as its format defines it. The IETF drafts
	// define a number of seconds, and the X- headers the end of a fixed window in
	// any notation. A Unix time under the drafts' name follows neither, and a bare
	// window gives no reset at all.
	Exact bool
	// Refill is the soonest that one request may be back, if Reset is not exact and the
	// limit is given. Otherwise it is zero.
	Refill time.Duration
}

func (q Quota) spent() bool { return q.Remaining == 0 }

const (
	maxQuotas    = 8
	maxNameBytes = 64
	// maxFieldBytes bounds the work of matching a list of quotas to their policies.
	maxFieldBytes = 4 << 10
)

// readQuotas returns the quotas of a response that is not from a cache, the least remaining first.
func readQuotas(h http.Header, now time.Time) []Quota {
	// The second header is that of the client-side caches used with go-github.
	if age(h) > 0 || h.Get("X-From-Cache") != "" {
		return nil
	}
	var quotas []Quota
	for _, a := range announcements(h) {
		if q, ok := a.quota(h, now); ok {
			quotas = append(quotas, q)
		}
	}
	slices.SortStableFunc(quotas, func(a, b Quota) int {
		return cmp.Or(cmp.Compare(a.Remaining, b.Remaining), cmp.Compare(b.Reset, a.Reset))
	})
	return quotas[:min(len(quotas), maxQuotas)]
}

// An announcement is the parts of a quota as the service wrote them.
type announcement struct {
	name, limit, remaining, reset, window, unit string
	draft                                       bool // the format is the IETF's, whose reset is a number of seconds
}

// announcements reads the most expressive format present, since a service that sends
// several says the same in each.
func announcements(h http.Header) []announcement {
	switch field := joined(h, "Ratelimit"); {
	case parameter(field, "remaining") != "": // IETF draft 7 has one quota, as "limit=100, remaining=50, reset=5"
		return []announcement{{
			limit: parameter(field, "limit"), remaining: parameter(field, "remaining"), reset: parameter(field, "reset"), draft: true,
		}}
	case parameter(field, "r") != "":
		return namedAnnouncements(field, joined(h, "Ratelimit-Policy"))
	}
	// The other formats have a header for each part. The first is that of the early drafts.
	for _, prefix := range []string{"Ratelimit-", "X-Ratelimit-", "X-Rate-Limit-"} {
		remaining := h.Get(prefix + "Remaining")
		if _, ok := parseCount(remaining); ok {
			// GitLab defines ResetTime, a header of its own, as the end of a fixed window.
			limit, windowEnd := h.Get(prefix+"Limit"), h.Get(prefix+"Resettime")
			return []announcement{{
				name:      cmp.Or(h.Get(prefix+"Resource"), h.Get(prefix+"Name")),
				limit:     limit,
				remaining: remaining,
				reset:     cmp.Or(windowEnd, h.Get(prefix+"Reset")),
				window:    cmp.Or(parameter(remaining, "w"), parameter(limit, "w")),
				draft:     prefix == "Ratelimit-" && windowEnd == "",
			}}
		}
	}
	return nil
}

// namedAnnouncements reads the later IETF drafts, which list quotas and their policies by name.
func namedAnnouncements(field, policyField string) (all []announcement) {
	policies := map[string]string{}
	for _, policy := range listItem.FindAllStringSubmatch(policyField, -1) {
		policies[strings.Trim(policy[1], `"`)] = policy[2]
	}
	for _, item := range listItem.FindAllStringSubmatch(field, -1) {
		name := strings.Trim(item[1], `"`)
		all = append(all, announcement{
			name:      name,
			limit:     parameter(policies[name], "q"),
			remaining: parameter(item[2], "r"),
			reset:     parameter(item[2], "t"),
			window:    parameter(policies[name], "w"),
			unit:      parameter(policies[name], "qu"),
			draft:     true,
		})
	}
	return all
}

func (a announcement) quota(h http.Header, now time.Time) (Quota, bool) {
	remaining, ok := parseCount(a.remaining)
	// A count of bytes or of connections says nothing of requests until it is zero.
	if !ok || remaining > 0 && a.unit != "" && a.unit != `"requests"` {
		return Quota{}, false
	}
	reset, absolute := parseTime(a.reset, time.Second, h, now)
	q := Quota{Name: clip(a.name, maxNameBytes), Remaining: remaining, Reset: reset, Exact: reset > 0 && (!a.draft || !absolute)}
	q.Limit, _ = parseCount(a.limit)
	if a.reset == "" && q.Limit > 0 {
		window, _ := parseCount(a.window)
		q.Reset = time.Duration(window) * time.Second / time.Duration(q.Limit)
		q.Refill = q.Reset
	} else if !q.Exact && q.Limit > 0 {
		q.Refill = q.Reset / time.Duration(q.Limit)
	}
	return q, true
}

// joined returns all the lines of a field, or "" if they are too long to be one.
func joined(h http.Header, name string) string {
	if field := strings.Join(h[name], ","); len(field) <= maxFieldBytes {
		return field
	}
	return ""
}

// listItem matches an item such as `"daily";r=5;t=60`, as its name and its parameters.
var listItem = regexp.MustCompile(`("(?:[^"\\]|\\.)*"|[^\s;,]+)([^,]*)`)

// parameter returns the value of the first key=value with the given key.
func parameter(field, key string) string {
	for part := range strings.FieldsFuncSeq(field, func(c rune) bool { return c == ';' || c == ',' }) {
		if value, ok := strings.CutPrefix(strings.TrimSpace(part), key+"="); ok {
			return value
		}
	}
	return ""
}

// parseCount reads the number that a value such as "76;w=21600" starts with.
func parseCount(value string) (int, bool) {
	if i := strings.IndexAny(value, ";,"); i >= 0 {
		value = value[:i]
	}
	if value == "" {
		return 0, false
	}
	n, err := strconv.ParseFloat(strings.TrimSpace(value), 64)
	if err != nil || math.IsNaN(n) || n < 0 {
		return 0, false
	}
	return int(min(n, math.MaxInt32-1)), true
}
