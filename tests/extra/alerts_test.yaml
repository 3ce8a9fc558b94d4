# For `promtool test rules`. Each alert is quiet at first, and then fires.
rule_files: [../../manifests/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
- interval: 1m
  input_series:  # a hands over to b, and then b goes too
  - {series: 'huddle_leader{instance="a"}', values: 1 1 0+0x20}
  - {series: 'huddle_leader{instance="b"}', values: 0 0 0 1 1 1 stale}
  alert_rule_test:
  - {eval_time: 5m, alertname: HuddleNoLeader}
  - eval_time: 9m
    alertname: HuddleNoLeader
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations: {summary: "No Huddle replica leads, so gated pods are not placed."}
- interval: 1m
  input_series:
  - {series: 'huddle_synced{instance="a"}', values: 0 0 1 1 1 1 0+0x10}
  - {series: 'huddle_watch_age_seconds{instance="a",resource="pods"}', values: 30 37 5 65 125}
  alert_rule_test:
  - {eval_time: 8m, alertname: HuddleNotSynced}
  - eval_time: 12m
    alertname: HuddleNotSynced
    exp_alerts:
    - exp_labels: {severity: critical, instance: a}
      exp_annotations: {summary: "a cannot list or watch a kind that it needs, and does not plan."}
  - {eval_time: 3m, alertname: HuddleWatchStale}
  - eval_time: 4m
    alertname: HuddleWatchStale
    exp_alerts:
    - exp_labels: {severity: warning, instance: a, resource: pods}
      exp_annotations: {summary: a has no fresh news of pods.}
- interval: 1m
  input_series:
  - {series: 'huddle_leader{instance="a"}', values: 1+0x10}
  - {series: 'process_start_time_seconds{instance="a"}', values: 0+60x10}
  - {series: 'process_start_time_seconds{instance="another program"}', values: 0+60x10}
  alert_rule_test:
  - {eval_time: 2m, alertname: HuddleRestarting}
  - eval_time: 6m
    alertname: HuddleRestarting
    exp_alerts:
    - exp_labels: {severity: warning, instance: a}
      exp_annotations: {summary: a keeps restarting.}
- interval: 1m
  input_series:  # one burst, and later a steady stream
  - {series: huddle_write_errors_total, values: 0 9+0x14 9+12x20}
  # One gang recovers. The other does not, and a minute passes between two leaders.
  - {series: 'huddle_degraded_gang_gpus{instance="a",gang="ml/brief"}', values: 8+0x5 stale}
  - {series: 'huddle_degraded_gang_gpus{instance="a",gang="ml/train"}', values: _x12 248+0x8 stale}
  - {series: 'huddle_degraded_gang_gpus{instance="b",gang="ml/train"}', values: _x22 248+0x20}
  alert_rule_test:
  - {eval_time: 12m, alertname: HuddleWritesRefused}
  - eval_time: 30m
    alertname: HuddleWritesRefused
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: The API server keeps refusing Huddle's writes.}
  - {eval_time: 20m, alertname: HuddleGangDegraded}
  - eval_time: 30m
    alertname: HuddleGangDegraded
    exp_alerts:
    - exp_labels: {severity: warning, gang: ml/train}
      exp_annotations: {summary: "The gang ml/train is degraded, and has 248 GPUs. To see why: huddle explain ml/train"}
- interval: 1m
  input_series:
  - {series: huddle_pass_seconds_count, values: 0+5x60}
  - {series: huddle_pass_seconds_sum, values: 0+5x20 150+50x39}
  - {series: huddle_oldest_waiting_seconds, values: 21000+60x20}
  alert_rule_test:
  - {eval_time: 20m, alertname: HuddlePlanningSlow}
  - eval_time: 45m
    alertname: HuddlePlanningSlow
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: "A planning pass takes over 5 s, and new gangs wait for it."}
  - {eval_time: 9m, alertname: HuddleGangWaitingLong}
  - eval_time: 11m
    alertname: HuddleGangWaitingLong
    exp_alerts:
    - exp_labels: {severity: info}
      exp_annotations: {summary: A gang has waited for more than 6 hours.}
- interval: 1m
  input_series:
  - {series: huddle_internal_errors_total, values: 0+0x4 1+0x30}
  alert_rule_test:
  - {eval_time: 4m, alertname: HuddleInternalError}
  - eval_time: 6m
    alertname: HuddleInternalError
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: "Huddle's own code failed for a gang, which waits while the others go on."}
  - {eval_time: 30m, alertname: HuddleInternalError}
