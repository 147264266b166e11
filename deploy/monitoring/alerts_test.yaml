# For `promtool test rules`. Each alert is silent at 30 minutes, and fires at 70.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  # A worker goes away. A replay may end.
  - interval: 1m
    input_series:
      - series: up{job="freshrank-serve",instance="a"}
        values: 1+0x30 0+0x60
      - series: up{job="freshrank-replay"}
        values: 0+0x90
    alert_rule_test:
      - { eval_time: 30m, alertname: FreshrankProcessDown }
      - eval_time: 70m
        alertname: FreshrankProcessDown
        exp_alerts:
          - exp_labels: { severity: ticket, job: freshrank-serve, instance: a }
            exp_annotations:
              summary: a cannot be scraped. Read its log.
  # The stream ends.
  - interval: 1m
    input_series:
      - series: freshrank_stream_restarts_total
        values: 0+0x30 stale
    alert_rule_test:
      - { eval_time: 30m, alertname: FreshrankNoStream }
      - eval_time: 70m
        alertname: FreshrankNoStream
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations:
              summary: No streaming job runs. Start `freshrank stream`.
  # The last worker ends.
  - interval: 1m
    input_series:
      - series: freshrank_serve_requests_total
        values: 0+5x30 stale
    alert_rule_test:
      - { eval_time: 30m, alertname: FreshrankNoWorker }
      - eval_time: 70m
        alertname: FreshrankNoWorker
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations:
              summary: No worker runs. Start `freshrank serve`.
  # Checks stop.
  - interval: 1m
    input_series:
      - series: freshrank_stream_checked_timestamp_seconds{job="freshrank-stream"}
        values: 0+60x30 1800+0x60
    alert_rule_test:
      - { eval_time: 30m, alertname: FreshrankStreamStalled }
      - eval_time: 70m
        alertname: FreshrankStreamStalled
        exp_alerts:
          - exp_labels: { severity: page, job: freshrank-stream }
            exp_annotations:
              summary: The stream cannot check Redis against Kafka. Run `freshrank doctor`.
  # A backlog that shrinks is fine, as are markers. One that grows is not.
  - interval: 1m
    input_series:
      - series: freshrank_stream_lag_records{topic="events"}
        values: 90000-1000x30 60000+1000x60
      - series: freshrank_stream_lag_records{topic="feedback"}
        values: 2+0x90
    alert_rule_test:
      - { eval_time: 30m, alertname: FreshrankStreamFallingBehind }
      - eval_time: 70m
        alertname: FreshrankStreamFallingBehind
        exp_alerts:
          - exp_labels: { severity: page, topic: events }
            exp_annotations:
              summary: The backlog of events is not shrinking. Add executor cores.
  # Freshness goes from under 0.2 s to a minute.
  - interval: 1m
    input_series:
      - series: freshrank_stream_freshness_seconds_bucket{job="freshrank-stream",le="0.2"}
        values: 0+1000x30 30000+0x60
      - series: freshrank_stream_freshness_seconds_bucket{job="freshrank-stream",le="60.0"}
        values: 0+1000x90
      - series: freshrank_stream_freshness_seconds_bucket{job="freshrank-stream",le="+Inf"}
        values: 0+1000x90
    alert_rule_test:
      - { eval_time: 30m, alertname: FreshrankInterestStale }
      - eval_time: 70m
        alertname: FreshrankInterestStale
        exp_alerts:
          - exp_labels: { severity: ticket, job: freshrank-stream }
            exp_annotations:
              summary: Events take over 5 s to reach Redis. Look at the stream's stage times.
  # One restart is fine. Steady ones are not.
  - interval: 1m
    input_series:
      - series: freshrank_stream_restarts_total
        values: 0+0x10 1+0x19 1+1x60
    alert_rule_test:
      - { eval_time: 30m, alertname: FreshrankStreamRestarting }
      - eval_time: 70m
        alertname: FreshrankStreamRestarting
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: The stream keeps starting again. Its log has the cause.
  # Bad lines go from 0.1% to 5%.
  - interval: 1m
    input_series:
      - series: freshrank_stream_counted_total{job="freshrank-stream",kind="events"}
        values: 0+1000x90
      - series: freshrank_stream_counted_total{job="freshrank-stream",kind="dead_letters"}
        values: 0+1x30 80+50x60
    alert_rule_test:
      - { eval_time: 30m, alertname: FreshrankDeadLetters }
      - eval_time: 70m
        alertname: FreshrankDeadLetters
        exp_alerts:
          - exp_labels: { severity: ticket, job: freshrank-stream }
            exp_annotations:
              summary: Over 1% of lines are bad. Run `freshrank dead-letters list`.
  # One learner sticks. Another is switched off.
  - interval: 1m
    input_series:
      - series: freshrank_learner_worked_timestamp_seconds{instance="a"}
        values: 0+60x30 1800+0x60
      - series: freshrank_learner_worked_timestamp_seconds{instance="off"}
        values: 0+0x90
    alert_rule_test:
      - { eval_time: 30m, alertname: FreshrankLearnerStalled }
      - eval_time: 70m
        alertname: FreshrankLearnerStalled
        exp_alerts:
          - exp_labels: { severity: ticket, instance: a }
            exp_annotations:
              summary: Online learning is failing or stuck. The stream's log has the cause.
  # The archive never gets through a round.
  - interval: 1m
    input_series:
      - series: freshrank_archive_worked_timestamp_seconds
        values: 0+0x90
      - series: freshrank_archive_failures_total
        values: 0+1x90
    alert_rule_test:
      - { eval_time: 30m, alertname: FreshrankArchiveStalled }
      - eval_time: 70m
        alertname: FreshrankArchiveStalled
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: The archive is failing or stuck. Mend it before Kafka drops the records.
  # Unknown users are fine. Losing Redis is not.
  - interval: 1m
    input_series:
      - series: freshrank_serve_requests_total{job="freshrank-serve"}
        values: 0+1000x90
      - series: freshrank_serve_fallbacks_total{job="freshrank-serve",reason="unknown-user"}
        values: 0+400x90
      - series: freshrank_serve_fallbacks_total{job="freshrank-serve",reason="state-unavailable"}
        values: 0+0x30 0+500x60
    alert_rule_test:
      - { eval_time: 30m, alertname: FreshrankStateUnavailable }
      - eval_time: 70m
        alertname: FreshrankStateUnavailable
        exp_alerts:
          - exp_labels: { severity: page, job: freshrank-serve }
            exp_annotations:
              summary: Workers cannot read Redis, and give fallbacks. Run `freshrank doctor`.
  # Callers' mistakes are fine. Overload is not.
  - interval: 1m
    input_series:
      - series: freshrank_serve_requests_total{job="freshrank-serve"}
        values: 0+1000x90
      - series: freshrank_serve_errors_total{job="freshrank-serve",reason="bad-request"}
        values: 0+400x90
      - series: freshrank_serve_errors_total{job="freshrank-serve",reason="overloaded"}
        values: 0+0x30 0+50x60
    alert_rule_test:
      - { eval_time: 30m, alertname: FreshrankRequestsFailing }
      - eval_time: 70m
        alertname: FreshrankRequestsFailing
        exp_alerts:
          - exp_labels: { severity: page, job: freshrank-serve }
            exp_annotations:
              summary: Over 1% of calls fail through no fault of the caller. Read the workers' logs.
  # Answers go from under 3 ms to 250 ms.
  - interval: 1m
    input_series:
      - series: freshrank_serve_http_seconds_bucket{job="freshrank-serve",le="0.003"}
        values: 0+1000x30 30000+0x60
      - series: freshrank_serve_http_seconds_bucket{job="freshrank-serve",le="0.25"}
        values: 0+1000x90
      - series: freshrank_serve_http_seconds_bucket{job="freshrank-serve",le="+Inf"}
        values: 0+1000x90
    alert_rule_test:
      - { eval_time: 30m, alertname: FreshrankHttpSlow }
      - eval_time: 70m
        alertname: FreshrankHttpSlow
        exp_alerts:
          - exp_labels: { severity: ticket, job: freshrank-serve }
            exp_annotations:
              summary: One HTTP answer in 100 takes over 50 ms. Add workers.
  # The wait goes from under 10 ms to 10 s.
  - interval: 1m
    input_series:
      - series: freshrank_serve_topic_wait_seconds_bucket{job="freshrank-serve",le="0.01"}
        values: 0+1000x30 30000+0x60
      - series: freshrank_serve_topic_wait_seconds_bucket{job="freshrank-serve",le="10.0"}
        values: 0+1000x90
      - series: freshrank_serve_topic_wait_seconds_bucket{job="freshrank-serve",le="+Inf"}
        values: 0+1000x90
    alert_rule_test:
      - { eval_time: 30m, alertname: FreshrankRequestsWaiting }
      - eval_time: 70m
        alertname: FreshrankRequestsWaiting
        exp_alerts:
          - exp_labels: { severity: page, job: freshrank-serve }
            exp_annotations:
              summary: Requests lie in Kafka for over a second. Add workers and partitions.
  # One of two workers takes a new version.
  - interval: 1m
    input_series:
      - series: freshrank_serve_model_info{job="freshrank-serve",instance="a",version="v1"}
        values: 1+0x90
      - series: freshrank_serve_model_info{job="freshrank-serve",instance="b",version="v1"}
        values: 1+0x30 stale
      - series: freshrank_serve_model_info{job="freshrank-serve",instance="b",version="v2"}
        values: _x31 1+0x60
    alert_rule_test:
      - { eval_time: 30m, alertname: FreshrankModelsDiffer }
      - eval_time: 70m
        alertname: FreshrankModelsDiffer
        exp_alerts:
          - exp_labels: { severity: ticket, job: freshrank-serve }
            exp_annotations:
              summary: Workers hold different model versions. The log of the odd one says why.
