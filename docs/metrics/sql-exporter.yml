# Configuration for prometheus-sql-exporter; see ../operating.md.
#
# The exporter keeps a query's last result when the query fails or returns no
# rows.  So each query returns a row even when there is nothing to report, and
# projection_daemon_collected tells how old the numbers are.
jobs:
  - name: projection_daemon
    interval: 15s
    # One connection for each database that has the extension.
    connections:
      - postgres:///postgres?sslmode=disable&role=pg_monitor&statement_timeout=10s
    queries:
      - name: projection_daemon_collected
        help: When the database was last read, in seconds since the epoch.
        values: [timestamp_seconds]
        query: |
          SELECT extract(epoch FROM now())::float8 AS timestamp_seconds
          FROM (SELECT count(*) FROM projection_daemon.shards) AS readable

      - name: projection_daemon_shard
        help: Position, lag, state and totals of each shard.
        labels: [store, projection, version, tenant]
        values:
          - position
          - lag
          - lag_seconds
          - paused
          - stopped
          - rebuilding
          - dead_letters
          - parked
          - events_total
          - errors_total
          - node
        query: |
          SELECT coalesce(store, '') AS store,
                 coalesce(projection, '') AS projection,
                 coalesce(version::text, '') AS version,
                 coalesce(tenant, '') AS tenant,
                 coalesce(last_seq_id, 0)::float8 AS position,
                 coalesce(lag, 0)::float8 AS lag,
                 coalesce(lag_seconds, 0) AS lag_seconds,
                 (agent_status = 'Paused' IS TRUE)::int::float8 AS paused,
                 (agent_status = 'Stopped' IS TRUE)::int::float8 AS stopped,
                 (mode = 'rebuilding' IS TRUE)::int::float8 AS rebuilding,
                 coalesce(dead_letters, 0)::float8 AS dead_letters,
                 coalesce(parked, 0)::float8 AS parked,
                 coalesce(events_total, 0)::float8 AS events_total,
                 coalesce(errors_total, 0)::float8 AS errors_total,
                 coalesce(running_on_node, 0)::float8 AS node
          FROM (SELECT) AS one_row LEFT JOIN projection_daemon.shards ON true

      - name: projection_daemon_parking
        help: The events that wait behind each projection's dead letters.
        labels: [store, projection, version]
        values: [waiting]
        query: |
          SELECT coalesce(store, '') AS store,
                 coalesce(projection, '') AS projection,
                 coalesce(version::text, '') AS version,
                 coalesce(sum(waiting), 0)::float8 AS waiting
          FROM (SELECT) AS one_row LEFT JOIN projection_daemon.dead_letters ON true
          GROUP BY 1, 2, 3

      - name: projection_daemon_high_water
        help: Each high-water mark, and for how long it has been held.
        labels: [store, tenant]
        values: [mark, highest_committed, blocked_seconds]
        query: |
          SELECT coalesce(store, '') AS store,
                 coalesce(tenant, '') AS tenant,
                 coalesce(mark, 0)::float8 AS mark,
                 coalesce(highest_committed, 0)::float8 AS highest_committed,
                 coalesce(extract(epoch FROM clock_timestamp() - blocked_since), 0)::float8
                   AS blocked_seconds
          FROM (SELECT) AS one_row LEFT JOIN projection_daemon.high_water ON true

      - name: projection_daemon_health
        help: Rows of projection_daemon.health(), by severity and code.
        labels: [severity, code]
        values: [problems]
        query: |
          SELECT coalesce(severity, '') AS severity,
                 coalesce(code, '') AS code,
                 count(code)::float8 AS problems
          FROM (SELECT) AS one_row LEFT JOIN projection_daemon.health() ON true
          GROUP BY 1, 2
