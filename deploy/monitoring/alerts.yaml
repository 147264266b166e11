# page: users get worse answers now. ticket: it can wait for the morning.
groups:
  - name: freshrank-processes
    rules:
      - alert: FreshrankProcessDown
        expr: up{job=~"freshrank.*", job!~".*replay.*"} == 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. Read its log."
      - alert: FreshrankNoStream
        expr: absent(freshrank_stream_restarts_total)
        for: 5m
        labels: { severity: page }
        annotations:
          summary: No streaming job runs. Start `freshrank stream`.
      - alert: FreshrankNoWorker
        expr: absent(freshrank_serve_requests_total)
        for: 2m
        labels: { severity: page }
        annotations:
          summary: No worker runs. Start `freshrank serve`.

  - name: freshrank-stream
    rules:
      - alert: FreshrankStreamStalled
        expr: time() - freshrank_stream_checked_timestamp_seconds > 60
        for: 5m
        labels: { severity: page }
        annotations:
          summary: The stream cannot check Redis against Kafka. Run `freshrank doctor`.
      # A transaction's marker leaves one record of lag in each partition, hence the floor.
      - alert: FreshrankStreamFallingBehind
        expr: freshrank_stream_lag_records > 1000 and deriv(freshrank_stream_lag_records[10m]) >= 0
        for: 15m
        labels: { severity: page }
        annotations:
          summary: "The backlog of {{ $labels.topic }} is not shrinking. Add executor cores."
      - alert: FreshrankInterestStale
        expr: >
          histogram_quantile(0.99,
            sum by (job, le) (rate(freshrank_stream_freshness_seconds_bucket[5m]))) > 5
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Events take over 5 s to reach Redis. Look at the stream's stage times.
      - alert: FreshrankStreamRestarting
        expr: increase(freshrank_stream_restarts_total[5m]) > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: The stream keeps starting again. Its log has the cause.
      - alert: FreshrankDeadLetters
        expr: >
          sum by (job) (rate(freshrank_stream_counted_total{kind="dead_letters"}[10m]))
          > 0.01 * sum by (job) (rate(freshrank_stream_counted_total{kind=~"events|impressions"}[10m]))
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: Over 1% of lines are bad. Run `freshrank dead-letters list`.
      # The time is 0 in a part that is switched off, or has not yet done a round.
      - alert: FreshrankLearnerStalled
        expr: >
          time() - (freshrank_learner_worked_timestamp_seconds > 0) > 600
          or increase(freshrank_learner_failures_total[10m]) > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: Online learning is failing or stuck. The stream's log has the cause.
      - alert: FreshrankArchiveStalled
        expr: >
          time() - (freshrank_archive_worked_timestamp_seconds > 0) > 7200
          or increase(freshrank_archive_failures_total[30m]) > 0
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: The archive is failing or stuck. Mend it before Kafka drops the records.

  - name: freshrank-serve
    rules:
      - alert: FreshrankStateUnavailable
        expr: >
          sum by (job) (rate(freshrank_serve_fallbacks_total{reason="state-unavailable"}[5m]))
          > 0.05 * sum by (job) (rate(freshrank_serve_requests_total[5m]))
        for: 5m
        labels: { severity: page }
        annotations:
          summary: Workers cannot read Redis, and give fallbacks. Run `freshrank doctor`.
      - alert: FreshrankRequestsFailing
        expr: >
          sum by (job) (rate(freshrank_serve_errors_total{
            reason=~"overloaded|service-unavailable|internal-server-error"}[5m]))
          > 0.01 * sum by (job) (rate(freshrank_serve_requests_total[5m]))
        for: 5m
        labels: { severity: page }
        annotations:
          summary: Over 1% of calls fail through no fault of the caller. Read the workers' logs.
      - alert: FreshrankHttpSlow
        expr: >
          histogram_quantile(0.99,
            sum by (job, le) (rate(freshrank_serve_http_seconds_bucket[5m]))) > 0.05
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: One HTTP answer in 100 takes over 50 ms. Add workers.
      - alert: FreshrankRequestsWaiting
        expr: >
          histogram_quantile(0.9,
            sum by (job, le) (rate(freshrank_serve_topic_wait_seconds_bucket[5m]))) > 1
        for: 5m
        labels: { severity: page }
        annotations:
          summary: Requests lie in Kafka for over a second. Add workers and partitions.
      - alert: FreshrankModelsDiffer
        expr: count by (job) (count by (job, version) (freshrank_serve_model_info)) > 1
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Workers hold different model versions. The log of the odd one says why.
