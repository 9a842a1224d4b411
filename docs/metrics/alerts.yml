# Prometheus alert rules for the metrics of sql-exporter.yml; see ../operating.md.
groups:
  - name: projection_daemon
    rules:
      - alert: ProjectionShardPaused
        expr: sql_projection_daemon_shard{col="paused"} == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.projection }} keeps failing in {{ $labels.database }}'
          description: projection_daemon.health() gives the cause and the remedy.

      - alert: ProjectionShardLagging
        expr: |
          sql_projection_daemon_shard{col="lag_seconds"} > 60
          unless ignoring (col) sql_projection_daemon_shard{col=~"paused|stopped|rebuilding"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.projection }} is {{ $value | humanizeDuration }} behind'
          description: See waiting_for and eta in projection_daemon.shards.

      - alert: ProjectionDeadLetters
        expr: sql_projection_daemon_shard{col="dead_letters"} > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.projection }} has {{ $value }} dead letters'
          description: Read projection_daemon.dead_letters, then retry or discard them.

      - alert: ProjectionEventsParked
        expr: sql_projection_daemon_parking{col="waiting"} > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value }} events of {{ $labels.projection }} wait behind dead letters'
          description: Their rows are out of date until the letters are retried or discarded.

      - alert: ProjectionMarkHeld
        expr: sql_projection_daemon_high_water{col="blocked_seconds"} > 60
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: 'The mark of store {{ $labels.store }} is held for {{ $value | humanizeDuration }}'
          description: blocked_by in projection_daemon.high_water names the transaction.

      # A paused shard has its own alert.
      - alert: ProjectionDaemonUnhealthy
        expr: sql_projection_daemon_health{severity="error", code!="shard_paused"} > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.database }} reports {{ $labels.code }}'
          description: projection_daemon.health() gives the cause and the remedy.

      - alert: ProjectionMetricsStale
        expr: |
          time() - sql_projection_daemon_collected > 120
          or absent(sql_projection_daemon_collected)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The metrics of projection_daemon are not being collected
          description: Check the exporter, its connection, and that the extension is installed.
