# For "promtool test rules": the alerts that need minutes of history to fire.
rule_files: [../../docs/metrics/alerts.yml]
tests:
  - name: lag alerts after five minutes above a minute, unless it is expected
    interval: 1m
    input_series:
      - {series: 'sql_projection_daemon_shard{projection="Slow", col="lag_seconds"}', values: 61+0x10}
      - {series: 'sql_projection_daemon_shard{projection="Slow", col="stopped"}', values: 0+0x10}
      - {series: 'sql_projection_daemon_shard{projection="Fast", col="lag_seconds"}', values: 60+0x10}
      - {series: 'sql_projection_daemon_shard{projection="New", col="lag_seconds"}', values: 900+0x10}
      - {series: 'sql_projection_daemon_shard{projection="New", col="rebuilding"}', values: 1+0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: ProjectionShardLagging, exp_alerts: []}
      - eval_time: 6m
        alertname: ProjectionShardLagging
        exp_alerts:
          - exp_labels: {severity: warning, projection: Slow, col: lag_seconds}
            exp_annotations:
              summary: Slow is 1m 1s behind
              description: See waiting_for and eta in projection_daemon.shards.

  - name: a held mark alerts until it is released
    interval: 1m
    input_series:
      - series: 'sql_projection_daemon_high_water{store="public", col="blocked_seconds"}'
        values: 0 60 120 180 0
    alert_rule_test:
      - {eval_time: 2m, alertname: ProjectionMarkHeld, exp_alerts: []}
      - eval_time: 3m
        alertname: ProjectionMarkHeld
        exp_alerts:
          - exp_labels: {severity: warning, store: public, col: blocked_seconds}
            exp_annotations:
              summary: The mark of store public is held for 3m 0s
              description: blocked_by in projection_daemon.high_water names the transaction.
      - {eval_time: 4m, alertname: ProjectionMarkHeld, exp_alerts: []}

  - name: numbers that are no longer refreshed alert
    interval: 1m
    input_series:
      - {series: 'sql_projection_daemon_collected{database="app"}', values: 0+60x10 600+0x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: ProjectionMetricsStale, exp_alerts: []}
      - eval_time: 20m
        alertname: ProjectionMetricsStale
        exp_alerts:
          - exp_labels: {severity: warning, database: app}
            exp_annotations: &stale
              summary: The metrics of projection_daemon are not being collected
              description: Check the exporter, its connection, and that the extension is installed.

  - name: so do missing numbers
    interval: 1m
    alert_rule_test:
      - eval_time: 6m
        alertname: ProjectionMetricsStale
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: *stale
