# promtool test rules docs/monitoring/alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
- name: a long outage fires once for all replicas, and a short one does not
  interval: 1m
  input_series:
  - series: reconcile_throttle_breaker_open{job="fleet", pod="a", upstream="down"}
    values: 1x20 0x10
  - series: reconcile_throttle_breaker_open{job="fleet", pod="b", upstream="down"}
    values: 1x20 0x10
  - series: reconcile_throttle_breaker_open{job="fleet", pod="a", upstream="brief"}
    values: 0x8 1x5 0x16
  alert_rule_test:
  - {alertname: ThrottleUpstreamOpen, eval_time: 9m, exp_alerts: []}
  - alertname: ThrottleUpstreamOpen
    eval_time: 12m
    exp_alerts:
    - exp_labels: {severity: warning, job: fleet, upstream: down}
      exp_annotations:
        summary: down has been refusing for 10 minutes.
        description: Its work is on hold and resumes by itself. The status handler says when the next probe goes.
  - {alertname: ThrottleUpstreamOpen, eval_time: 22m, exp_alerts: []}

- name: a trip every two minutes fires, and one every ten does not
  interval: 1m
  input_series:
  - series: reconcile_throttle_breaker_trips_total{job="fleet", pod="a", upstream="flapping"}
    values: 0+0.5x60
  - series: reconcile_throttle_breaker_trips_total{job="fleet", pod="a", upstream="windowed"}
    values: 0+0.1x60
  alert_rule_test:
  - {alertname: ThrottleUpstreamFlapping, eval_time: 30m, exp_alerts: []}
  - alertname: ThrottleUpstreamFlapping
    eval_time: 45m
    exp_alerts:
    - exp_labels: {severity: warning, job: fleet, upstream: flapping}
      exp_annotations:
        summary: The breaker of flapping keeps opening.
        description: Its quota is too small for the work, or another client is spending it.

- name: trips from before a counter's first scrape count, until they leave the window
  interval: 1m
  input_series:
  - series: reconcile_throttle_breaker_trips_total{job="fleet", pod="a", upstream="new"}
    values: _x10 11x50
  alert_rule_test:
  - alertname: ThrottleUpstreamFlapping
    eval_time: 30m
    exp_alerts:
    - exp_labels: {severity: warning, job: fleet, upstream: new}
      exp_annotations:
        summary: The breaker of new keeps opening.
        description: Its quota is too small for the work, or another client is spending it.
  - {alertname: ThrottleUpstreamFlapping, eval_time: 45m, exp_alerts: []}

# These are the queries of the panels "Breaker trips in 30 minutes" and "Refusals and errors".
- name: the dashboard shows a counter that first appears above 0, and not an old one after a missed scrape
  interval: 1m
  input_series:
  - series: reconcile_throttle_breaker_trips_total{job="fleet", pod="a", upstream="new"}
    values: _x40 1x10
  - series: reconcile_throttle_breaker_trips_total{job="fleet", pod="a", upstream="old"}
    values: 7x10 stale _x2 7x40
  - series: reconcile_throttle_refusals_total{job="fleet", pod="a", upstream="new"}
    values: _x40 150x10
  - series: reconcile_throttle_refusals_total{job="fleet", pod="a", upstream="steady"}
    values: 0+60x50
  promql_expr_test:
  - expr: >-
      sum by (upstream) ((max_over_time(reconcile_throttle_breaker_trips_total{job=~"fleet"}[30m])
      unless last_over_time(reconcile_throttle_breaker_trips_total{job=~"fleet"}[10m] offset 30m))
      or increase(reconcile_throttle_breaker_trips_total{job=~"fleet"}[30m]))
    eval_time: 42m
    exp_samples:
    - {labels: '{upstream="new"}', value: 1}
    - {labels: '{upstream="old"}', value: 0}
  - expr: >-
      sum by (upstream) ((max_over_time(reconcile_throttle_refusals_total{job=~"fleet"}[5m])
      unless last_over_time(reconcile_throttle_refusals_total{job=~"fleet"}[10m] offset 5m)) / 300
      or rate(reconcile_throttle_refusals_total{job=~"fleet"}[5m]))
    eval_time: 42m
    exp_samples:
    - {labels: '{upstream="new"}', value: 0.5}
    - {labels: '{upstream="steady"}', value: 1}

- name: refusals add up over replicas, and the few that learning a rate costs do not fire
  interval: 1m
  input_series:
  - series: reconcile_throttle_refusals_total{job="fleet", pod="a", upstream="busy"}
    values: 0+40x30
  - series: reconcile_throttle_refusals_total{job="fleet", pod="b", upstream="busy"}
    values: 0+40x30
  - series: reconcile_throttle_refusals_total{job="fleet", pod="a", upstream="paced"}
    values: 0+6x30
  alert_rule_test:
  - {alertname: ThrottleRefusalsHigh, eval_time: 15m, exp_alerts: []}
  - alertname: ThrottleRefusalsHigh
    eval_time: 25m
    exp_alerts:
    - exp_labels: {severity: warning, job: fleet, upstream: busy}
      exp_annotations:
        summary: busy refuses more than one call a second.
        description: Give it a ceiling with THROTTLE_UPSTREAM, or share a Lease between the replicas that call it.

- name: a key that stays refused fires even though it leaves the gauge for each retry
  interval: 1m
  input_series:
  - series: reconcile_throttle_backing_off_items{job="fleet", pod="a", controller="cluster"}
    values: 1x15 0 1x20 0x10
  - series: reconcile_throttle_backing_off_items{job="fleet", pod="a", controller="channel"}
    values: 0x20 1x5 0x20
  alert_rule_test:
  - {alertname: ThrottleKeysBackingOff, eval_time: 29m, exp_alerts: []}
  - alertname: ThrottleKeysBackingOff
    eval_time: 32m
    exp_alerts:
    - exp_labels: {severity: warning, job: fleet, controller: cluster}
      exp_annotations:
        summary: Some keys of cluster are refused while others are served.
        description: The status handler lists them. Look for an object or a repository with a limit of its own.
  - {alertname: ThrottleKeysBackingOff, eval_time: 45m, exp_alerts: []}

- name: a tenant that stays held fires once for all replicas, and one that is soon served does not
  interval: 1m
  input_series:
  - series: reconcile_throttle_backing_off_tenants{job="fleet", pod="a", upstream="vault"}
    values: 1x15 0 1x20 0x10
  - series: reconcile_throttle_backing_off_tenants{job="fleet", pod="b", upstream="vault"}
    values: 0x25 2x10 0x10
  - series: reconcile_throttle_backing_off_tenants{job="fleet", pod="a", upstream="brief"}
    values: 0x20 1x12 0x12
  alert_rule_test:
  - {alertname: ThrottleTenantsBackingOff, eval_time: 29m, exp_alerts: []}
  - alertname: ThrottleTenantsBackingOff
    eval_time: 32m
    exp_alerts:
    - exp_labels: {severity: warning, job: fleet, upstream: vault}
      exp_annotations:
        summary: vault refuses some tenants while it serves others.
        description: The status handler names them. Look for a credential with a quota of its own.
  - {alertname: ThrottleTenantsBackingOff, eval_time: 45m, exp_alerts: []}

- name: a quota that stays spent fires, and one that keeps resetting does not
  interval: 1m
  input_series:
  - series: reconcile_throttle_quota_spent{job="fleet", pod="a", upstream="hourly"}
    values: 1x20 0x5
  - series: reconcile_throttle_quota_spent{job="fleet", pod="a", upstream="brief"}
    values: 1x8 0 1x8 0 1x5
  alert_rule_test:
  - {alertname: ThrottleQuotaSpent, eval_time: 14m, exp_alerts: []}
  - alertname: ThrottleQuotaSpent
    eval_time: 17m
    exp_alerts:
    - exp_labels: {severity: warning, job: fleet, upstream: hourly}
      exp_annotations:
        summary: A quota of hourly has been spent for 15 minutes.
        description: Calls that need it are on hold. The status handler says when it resets.
  - {alertname: ThrottleQuotaSpent, eval_time: 22m, exp_alerts: []}

- name: a quota that stays low fires, and one that is small or soon resets does not
  interval: 1m
  input_series:
  - series: reconcile_throttle_quota_remaining{job="fleet", pod="a", upstream="low"}
    values: 5000x9 400x20 5000x5
  - series: reconcile_throttle_quota_remaining{job="fleet", pod="b", upstream="low"}
    values: _x15 390x14 5000x5
  - series: reconcile_throttle_quota_remaining{job="fleet", pod="a", upstream="small"}
    values: 30x9 8x26
  - series: reconcile_throttle_quota_remaining{job="fleet", pod="a", upstream="resetting"}
    values: 100-10x10 100-10x10 100-10x10
  alert_rule_test:
  - {alertname: ThrottleQuotaLow, eval_time: 24m, exp_alerts: []}
  - alertname: ThrottleQuotaLow
    eval_time: 27m
    exp_alerts:
    - exp_labels: {severity: warning, job: fleet, upstream: low}
      exp_annotations:
        summary: A quota of low has had under a tenth left for 15 minutes.
        description: Keys will wait once it is spent. Look for another client that uses the same credential, or ask for a larger quota.
  - {alertname: ThrottleQuotaLow, eval_time: 33m, exp_alerts: []}

- name: an item that hangs fires, and slow items that finish do not
  interval: 1m
  input_series:
  - series: reconcile_throttle_longest_running_seconds{job="fleet", pod="a", controller="cluster"}
    values: 0+60x40 0x5
  - series: reconcile_throttle_longest_running_seconds{job="fleet", pod="a", controller="scan"}
    values: 0+60x20 0+60x20 0x4
  alert_rule_test:
  - {alertname: ThrottleItemRunningLong, eval_time: 34m, exp_alerts: []}
  - alertname: ThrottleItemRunningLong
    eval_time: 38m
    exp_alerts:
    - exp_labels: {severity: warning, job: fleet, controller: cluster}
      exp_annotations:
        summary: An item of cluster has run for over 30 minutes.
        description: It keeps a worker and a slot of the cap. Its client may be sleeping through a Retry-After.
  - {alertname: ThrottleItemRunningLong, eval_time: 42m, exp_alerts: []}

- name: an old key fires, and a long line that moves does not
  interval: 1m
  input_series:
  - series: reconcile_throttle_oldest_waiting_seconds{job="fleet", pod="a", controller="cluster"}
    values: 0+60x40 0x5
  - series: reconcile_throttle_oldest_waiting_seconds{job="fleet", pod="a", controller="channel"}
    values: 600x45
  alert_rule_test:
  - {alertname: ThrottleKeysWaitingLong, eval_time: 34m, exp_alerts: []}
  - alertname: ThrottleKeysWaitingLong
    eval_time: 38m
    exp_alerts:
    - exp_labels: {severity: critical, job: fleet, controller: cluster}
      exp_annotations:
        summary: A key of cluster has waited for over 30 minutes.
        description: The status handler says which upstream it waits for, and until when.
  - {alertname: ThrottleKeysWaitingLong, eval_time: 42m, exp_alerts: []}

- name: a level backlog fires, and one that drains or is small does not
  interval: 1m
  input_series:
  - series: reconcile_throttle_waiting_items{job="fleet", pod="a", controller="cluster"}
    values: 375x30
  - series: reconcile_throttle_waiting_items{job="fleet", pod="a", controller="draining"}
    values: 3750-50x30
  - series: reconcile_throttle_waiting_items{job="fleet", pod="a", controller="small"}
    values: 0+2x30
  alert_rule_test:
  - {alertname: ThrottleBacklogNotDraining, eval_time: 14m, exp_alerts: []}
  - alertname: ThrottleBacklogNotDraining
    eval_time: 20m
    exp_alerts:
    - exp_labels: {severity: warning, job: fleet, controller: cluster}
      exp_annotations:
        summary: Over 100 keys of cluster wait for an upstream, and their number is not falling.
        description: Work arrives at least as fast as the upstream allows. The status handler names the upstream and its rate.

- name: an hour of stale answers fires, and a short spell or hits do not
  interval: 1m
  input_series:
  - series: reconcile_throttle_cache_lookups_total{job="fleet", pod="a", cache="releases", result="stale"}
    values: 0+10x70
  - series: reconcile_throttle_cache_lookups_total{job="fleet", pod="a", cache="brief", result="stale"}
    values: 0+10x10 100x60
  - series: reconcile_throttle_cache_lookups_total{job="fleet", pod="a", cache="brief", result="hit"}
    values: 0+10x70
  alert_rule_test:
  - {alertname: ThrottleCacheServingStale, eval_time: 55m, exp_alerts: []}
  - alertname: ThrottleCacheServingStale
    eval_time: 65m
    exp_alerts:
    - exp_labels: {severity: warning, job: fleet, cache: releases}
      exp_annotations:
        summary: The cache releases has been serving expired answers for an hour.
        description: Tags that have moved go unnoticed. Lookups begin to wait or fail when THROTTLE_CACHE_STALE_LIMIT is reached.

- name: contexts that keep growing fire until a restart, and a step or a noisy level does not
  interval: 1m
  input_series:
  - series: reconcile_throttle_live_contexts{job="fleet", pod="a", controller="cluster"}
    values: 0+120x50 0x10
  - series: reconcile_throttle_live_contexts{job="fleet", pod="a", controller="step"}
    values: 0x15 5000x45
  - series: reconcile_throttle_live_contexts{job="fleet", pod="a", controller="noisy"}
    values: 800+100x4 800+100x4 800+100x4 800+100x4 800+100x4 800+100x4 800+100x4 800+100x4 800+100x4 800+100x4
  alert_rule_test:
  - {alertname: ThrottleContextsLeaking, eval_time: 30m, exp_alerts: []}
  - alertname: ThrottleContextsLeaking
    eval_time: 41m
    exp_alerts:
    - exp_labels: {severity: warning, job: fleet, pod: a, controller: cluster}
      exp_annotations:
        summary: More and more contexts of cluster outlive their reconciles.
        description: Its memory may grow without bound. If goroutines wait for those contexts, set THROTTLE_CANCEL_CONTEXT.
  - {alertname: ThrottleContextsLeaking, eval_time: 52m, exp_alerts: []}
