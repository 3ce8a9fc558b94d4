# Prometheus rules: a file for `rule_files`, or the `spec` of a PrometheusRule.
# docs/monitoring.md#alerts says what to do about each.
groups:
- name: huddle
  rules:
  - alert: HuddleNoLeader
    expr: absent(huddle_leader == 1)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No Huddle replica leads, so gated pods are not placed.
  - alert: HuddleNotSynced
    expr: huddle_synced == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.instance }} cannot list or watch a kind that it needs, and does not plan."
  - alert: HuddleWatchStale
    expr: huddle_watch_age_seconds > 90
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} has no fresh news of {{ $labels.resource }}."
  - alert: HuddleRestarting
    expr: changes(process_start_time_seconds[30m]) > 3 and huddle_leader
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} keeps restarting."
  - alert: HuddleWritesRefused
    expr: rate(huddle_write_errors_total[2m]) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The API server keeps refusing Huddle's writes.
  - alert: HuddleInternalError
    expr: increase(huddle_internal_errors_total[15m]) > 0
    labels: {severity: warning}
    annotations:
      summary: Huddle's own code failed for a gang, which waits while the others go on.
  - alert: HuddleGangDegraded
    # The window of 2 minutes carries the alert over a change of leader.
    expr: max by (gang) (max_over_time(huddle_degraded_gang_gpus[2m]))
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "The gang {{ $labels.gang }} is degraded, and has {{ $value }} GPUs. To see why: huddle explain {{ $labels.gang }}"
  - alert: HuddlePlanningSlow
    expr: rate(huddle_pass_seconds_sum[10m]) / rate(huddle_pass_seconds_count[10m]) > 5
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A planning pass takes over 5 s, and new gangs wait for it.
  - alert: HuddleGangWaitingLong
    expr: max(huddle_oldest_waiting_seconds) > 6 * 3600
    labels: {severity: info}
    annotations:
      summary: A gang has waited for more than 6 hours.
