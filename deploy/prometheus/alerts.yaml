# Alert rules for Votary. Name this file under `rule_files` in Prometheus, and scrape with the job name `votary`.
groups:
  - name: votary
    rules:
      - alert: VotaryDown
        # With service discovery, a target that vanishes takes its `up` with it.
        expr: up{job="votary"} == 0 or absent(up{job="votary"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ with $labels.instance }}{{ . }} cannot be scraped.{{ else }}Prometheus finds no replica.{{ end }}"

      - alert: VotaryServerErrors
        expr: |
          sum by (ensemble) (rate(votary_requests_total{ensemble!="", status=~"5.."}[5m]))
            / sum by (ensemble) (rate(votary_requests_total{ensemble!=""}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.ensemble }} fail or are shed."

      - alert: VotarySlow
        expr: |
          histogram_quantile(0.99, sum by (ensemble, le) (
            rate(votary_request_duration_seconds_bucket{ensemble!="", route=~".*(predict|infer|invocations)"}[5m])
          )) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "1% of the predictions of {{ $labels.ensemble }} take over {{ $value | humanizeDuration }}."

      - alert: VotaryStoreDown
        expr: votary_store_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its store: the database is down or a disk is full. It still predicts, but refuses changes."

      - alert: VotaryNotServed
        expr: max by (ensemble) (votary_problem) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.ensemble }} is not served as defined, keeps failing, is not adapting or must be built again. The console says why."

      - alert: VotaryBuildFailed
        expr: sum by (ensemble) (increase(votary_failed_builds_total[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: "A change to {{ or $labels.ensemble \"a new ensemble\" }} could not be built."

      - alert: VotaryRecordsDropped
        expr: sum by (ensemble) (rate(votary_dropped_records_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Predictions of {{ $labels.ensemble }} are being answered but not recorded."

      - alert: VotaryUncleanStop
        # A new replica reports it before the first scrape, so its series has no increase.
        expr: |
          increase(votary_unclean_stops_total[15m]) > 0
            or (votary_unclean_stops_total > 0 unless votary_unclean_stops_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "A worker crashed, so some past decisions may be missing. The log of {{ $labels.instance }} says from when."

      - alert: VotaryQualityFell
        # The gauge is 1 only for a fall that is large and beyond chance, on labels that are a fair sample.
        expr: max by (ensemble, metric) (avg_over_time(votary_quality_fallen[15m])) > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.metric }} of {{ $labels.ensemble }} on live labels is worse than it should be."

      - alert: VotaryQualityBelowUsual
        # Without labelled data, the past week is the standard. The error must be a tenth larger, even at its
        # least now and its most then.
        expr: |
          (
              1 - max by (ensemble, metric) (votary_quality_high{metric=~"accuracy|auc"})
            > 1.1 * (1 - quantile_over_time(0.5, (min by (ensemble, metric) (votary_quality_low))[7d:10m]))
          or
              min by (ensemble, metric) (votary_quality_low{metric="rmse"})
            > 1.1 * quantile_over_time(0.5, (max by (ensemble, metric) (votary_quality_high))[7d:10m])
          )
          unless on (ensemble) (votary_quality_on_data or votary_quality_unlike == 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.metric }} of {{ $labels.ensemble }} on live labels is worse than usual."

      - alert: VotaryInputDrift
        expr: max by (ensemble, column) (avg_over_time(votary_input_drift_moved[15m])) > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The column {{ $labels.column }} of {{ $labels.ensemble }} no longer looks like its data."

      - alert: VotaryAnswerDrift
        expr: max by (ensemble) (avg_over_time(votary_answer_drift_moved[15m])) > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The answers of {{ $labels.ensemble }} no longer look like those on its data."

      - alert: VotaryCascadeBoundLapsed
        expr: max by (ensemble) (avg_over_time(votary_cascade_bound_lapsed[15m])) > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The cascade of {{ $labels.ensemble }} differs from the full vote more often than it may."

      - alert: VotaryArmTakenOut
        expr: sum by (ensemble) (increase(votary_experiment_actions_total{action=~"retire|stop"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A canary or another arm of {{ $labels.ensemble }} was taken out. Its report says why."
