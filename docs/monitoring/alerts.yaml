# A 429 is a wait and not a failure, so it is missing from
# controller_runtime_reconcile_errors_total, and a key that waits for an upstream
# is missing from workqueue_depth. Alerts on those two stay silent while an
# upstream refuses, so add these. Keep the one on workqueue_depth: keys that wait
# only for the cap, the pause or qps stay in the workqueue. Suit the thresholds to
# the size of the fleet.
#
# increase() and rate() miss what a counter had counted before its first scrape.
# So a series that is new within the window counts with its whole value.
groups:
- name: reconcile-throttle
  rules:
  # In place of the error counter.
  - alert: ThrottleUpstreamOpen
    expr: max without (instance, pod) (reconcile_throttle_breaker_open) == 1
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: "{{ $labels.upstream }} has been refusing for 10 minutes."
      description: Its work is on hold and resumes by itself. The status handler says when the next probe goes.
  - alert: ThrottleUpstreamFlapping
    expr: |
      max without (instance, pod) (
        (
          max_over_time(reconcile_throttle_breaker_trips_total[30m])
          unless last_over_time(reconcile_throttle_breaker_trips_total[10m] offset 30m)
        )
        or increase(reconcile_throttle_breaker_trips_total[30m])
      ) > 10
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: "The breaker of {{ $labels.upstream }} keeps opening."
      description: Its quota is too small for the work, or another client is spending it.
  - alert: ThrottleRefusalsHigh
    expr: |
      sum without (instance, pod) (
        (
          max_over_time(reconcile_throttle_refusals_total[5m])
          unless last_over_time(reconcile_throttle_refusals_total[10m] offset 5m)
        ) / 300
        or rate(reconcile_throttle_refusals_total[5m])
      ) > 1
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: "{{ $labels.upstream }} refuses more than one call a second."
      description: Give it a ceiling with THROTTLE_UPSTREAM, or share a Lease between the replicas that call it.
  - alert: ThrottleKeysBackingOff
    expr: sum without (instance, pod) (max_over_time(reconcile_throttle_backing_off_items[5m])) > 0
    for: 30m
    labels:
      severity: warning
    annotations:
      summary: "Some keys of {{ $labels.controller }} are refused while others are served."
      description: The status handler lists them. Look for an object or a repository with a limit of its own.
  - alert: ThrottleTenantsBackingOff
    expr: max without (instance, pod) (max_over_time(reconcile_throttle_backing_off_tenants[5m])) > 0
    for: 30m
    labels:
      severity: warning
    annotations:
      summary: "{{ $labels.upstream }} refuses some tenants while it serves others."
      description: The status handler names them. Look for a credential with a quota of its own.
  # Calls that are held for a quota are never refused, so the alerts above miss them.
  - alert: ThrottleQuotaSpent
    expr: max without (instance, pod) (reconcile_throttle_quota_spent) == 1
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: "A quota of {{ $labels.upstream }} has been spent for 15 minutes."
      description: Calls that need it are on hold. The status handler says when it resets.
  # The quota's size is taken to be the most that was left in the last day.
  - alert: ThrottleQuotaLow
    expr: |
      min without (instance, pod) (reconcile_throttle_quota_remaining)
      < 0.1 * max without (instance, pod) (max_over_time(reconcile_throttle_quota_remaining[1d]))
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: "A quota of {{ $labels.upstream }} has had under a tenth left for 15 minutes."
      description: Keys will wait once it is spent. Look for another client that uses the same credential, or ask for a larger quota.

  # For the keys that the workqueue's depth and latency leave out.
  - alert: ThrottleKeysWaitingLong
    expr: max without (instance, pod) (reconcile_throttle_oldest_waiting_seconds) > 30 * 60
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: "A key of {{ $labels.controller }} has waited for over 30 minutes."
      description: The status handler says which upstream it waits for, and until when.
  - alert: ThrottleBacklogNotDraining
    expr: |
      sum without (instance, pod) (reconcile_throttle_waiting_items) > 100
      and
      sum without (instance, pod) (delta(reconcile_throttle_waiting_items[10m])) >= 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: "Over 100 keys of {{ $labels.controller }} wait for an upstream, and their number is not falling."
      description: Work arrives at least as fast as the upstream allows. The status handler names the upstream and its rate.
  - alert: ThrottleItemRunningLong
    expr: max without (instance, pod) (reconcile_throttle_longest_running_seconds) > 30 * 60
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: "An item of {{ $labels.controller }} has run for over 30 minutes."
      description: It keeps a worker and a slot of the cap. Its client may be sleeping through a Retry-After.

  # Stale answers keep reconciles healthy, so no alert on keys shows them.
  - alert: ThrottleCacheServingStale
    expr: sum without (instance, pod, result) (rate(reconcile_throttle_cache_lookups_total{result="stale"}[15m])) > 0
    for: 1h
    labels:
      severity: warning
    annotations:
      summary: "The cache {{ $labels.cache }} has been serving expired answers for an hour."
      description: Tags that have moved go unnoticed. Lookups begin to wait or fail when THROTTLE_CACHE_STALE_LIMIT is reached.

  # Each replica is judged alone, since each has its own memory. Comparing the least of now with
  # the most of before keeps the noise of a level estimate from firing it.
  - alert: ThrottleContextsLeaking
    expr: |
      min_over_time(reconcile_throttle_live_contexts[5m])
      > max_over_time(reconcile_throttle_live_contexts[5m] offset 15m) + 50
    for: 20m
    labels:
      severity: warning
    annotations:
      summary: "More and more contexts of {{ $labels.controller }} outlive their reconciles."
      description: Its memory may grow without bound. If goroutines wait for those contexts, set THROTTLE_CANCEL_CONTEXT.
