# Alert rules for Prometheus: name this file under `rule_files`.
# The backlog, the dead letters and the parked units are the same on every worker, so the rules take their `max`.
groups:
  - name: feedmill
    rules:
      - alert: FeedmillNotConsuming
        expr: feedmill_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pipeline }} is not ready on {{ $labels.instance }}."
          description: That worker's /readyz gives the reason.

      - alert: FeedmillNoActiveWorker
        expr: max by (pipeline) (feedmill_active) == 0 unless on (pipeline) feedmill_state{state=~"suspended|completed"} == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No worker consumes for {{ $labels.pipeline }}."
          description: Each worker's /status gives its state and its trouble.

      - alert: FeedmillStuck
        expr: max by (pipeline) (feedmill_backlog_units) > 0 and sum by (pipeline) (rate(feedmill_units_total{outcome=~"handled|filtered|duplicate"}[10m])) == 0 unless on (pipeline) feedmill_state{state="suspended"} == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pipeline }} has {{ $value }} units to do, and finishes none."
          description: "/pipelines/{{ $labels.pipeline }}/held and `feedmill parked {{ $labels.pipeline }}` show what they wait for."

      - alert: FeedmillRetentionOutranReader
        expr: increase(feedmill_units_total{outcome="dropped"}[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "The feed's retention removed units before {{ $labels.pipeline }} had settled them."
          description: They are lost. The log event entries_dropped has the details.

      - alert: FeedmillDeadLettersWait
        expr: max by (pipeline) (feedmill_dead_letters) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} has {{ $value }} dead letters."
          description: "`feedmill peek` shows them with their reasons, and `feedmill redrive {{ $labels.pipeline }}` tries them again."

      - alert: FeedmillUnitsStayParked
        expr: max by (pipeline) (feedmill_parked_units) > 0
        for: 6h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} has had parked units for six hours."
          description: "`feedmill parked {{ $labels.pipeline }}` lists their keys and reasons."

      - alert: FeedmillFallingBehind
        expr: max by (pipeline) (feedmill_lag_seconds) > 300
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} is {{ $value | humanizeDuration }} behind."
          description: Raise batch.size or concurrency, or add workers.

      - alert: FeedmillFlapping
        expr: increase(feedmill_reconnects_total[15m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} on {{ $labels.instance }} keeps losing its subscription."
          description: The log event feed_unreachable gives the reason.
