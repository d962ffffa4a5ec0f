# Example alert rules for Prometheus. monitoring.md describes the metrics.
# Every server reports the whole deployment, so the rules take the max across servers.
groups:
  - name: segue
    rules:
      - alert: SegueServerMissing
        expr: absent(segue_redis_up)
        for: 2m
        labels: {severity: page}
        annotations: {summary: "No segue serve can be scraped, so the other alerts are blind."}

      - alert: SegueRedisDown
        expr: segue_redis_up == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "Redis does not answer. No list can be read."}

      - alert: SegueRedisFilling
        expr: max(segue_redis_used_bytes / segue_redis_limit_bytes) > 0.8
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Redis is over 80% full. Once it is full, lists stop changing."}

      - alert: SegueKafkaDown
        expr: segue_kafka_up == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "Kafka does not answer. Lists are served, but no longer change."}

      - alert: SegueProcessMissing
        expr: max by (role) (segue_processes) == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "No segue {{ $labels.role }} is running."}

      - alert: SegueStreamStalled
        expr: max(segue_lag_records) > 0 and sum(rate(segue_latency_seconds_count[2m])) == 0
        for: 3m
        labels: {severity: page}
        annotations: {summary: "Records wait in Kafka, and the running processors apply none. Restart them."}

      - alert: SegueListsAreLate
        expr: histogram_quantile(0.99, sum by (le) (rate(segue_latency_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Events take over 5 seconds to reach their lists. Add stream processors."}

      - alert: SegueEventsRejected
        expr: max(rate(segue_rejected_events_total[10m])) > 0.01 * max(rate(segue_events_total[10m]))
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Over 1% of events are invalid. The dashboard shows why."}

      - alert: SegueRefitFailed
        expr: max(segue_refit_failed) == 1
        for: 3h
        labels: {severity: warning}
        annotations: {summary: "Refits give no model to serve. segue status says why."}

      - alert: SegueRefitOverdue
        expr: time() - max(segue_refit_timestamp_seconds) > 6 * 3600 and max(increase(segue_events_total[6h])) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Events arrive, but no refit has ended for six hours. Is a model held?"}

      - alert: SegueHttpErrors
        expr: >-
          sum(rate(segue_http_request_seconds_count{status=~"5.."}[5m]))
          > 0.01 * sum(rate(segue_http_request_seconds_count[5m]))
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over 1% of HTTP requests fail."}
