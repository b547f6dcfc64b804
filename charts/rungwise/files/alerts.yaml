# Prometheus rules. The chart wraps them in a PrometheusRule; a plain Prometheus takes this file as it is.
groups:
  - name: rungwise
    rules:
      - alert: RungwiseTuningBlocked  # A Tuning has been blocked for 15 minutes.
        expr: max by (namespace, tuning, reason) (rungwise_tuning_blocked) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Tuning {{ $labels.namespace }}/{{ $labels.tuning }} is blocked: {{ $labels.reason }}"
          description: Its Progressing condition says what to check. Work resumes when the cause goes.

      - alert: RungwiseTuningWaitsForAnswer  # A Tuning has stopped to ask.
        expr: max by (namespace, tuning, reason) (rungwise_tuning_blocked{reason=~"RevisionChanged|AmbiguousResult"}) == 1
        labels: {severity: warning}
        annotations:
          summary: "Tuning {{ $labels.namespace }}/{{ $labels.tuning }} waits for an answer: {{ $labels.reason }}"
          description: Its message has the question, and the edit that answers it. Nothing new starts until then.

      - alert: RungwiseTuningSucceeded  # A Tuning succeeded in the last 15 minutes.
        expr: |
          max by (namespace, tuning) (rungwise_tuning_phase{phase="Succeeded"}) == 1
          and max by (namespace, tuning) (min_over_time(rungwise_tuning_phase{phase="Succeeded"}[15m])) == 0
        labels: {severity: info}
        annotations:
          summary: "Tuning {{ $labels.namespace }}/{{ $labels.tuning }} succeeded"
          description: "`rungwise best` shows its winner, and any warning."

      - alert: RungwiseTrialsStalled  # A trial stalled in the last 30 minutes.
        expr: sum by (namespace, tuning) (increase(rungwise_stalls_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Trials of {{ $labels.namespace }}/{{ $labels.tuning }} stopped reporting and were ended"
          description: Each one's status.logTail shows where it hung. If they were only slow, raise progressTimeout.

      - alert: RungwiseHighFailureRate  # At least 3, and over a quarter, of a running Tuning's ended trials failed.
        expr: |
          (sum by (namespace, tuning) (max by (namespace, tuning, reason) (rungwise_trials{phase="Failed"})) >= 3)
          / sum by (namespace, tuning) (
              max by (namespace, tuning, phase, reason) (rungwise_trials{phase=~"Succeeded|Pruned|Failed"})
            )
          > 0.25
          and on (namespace, tuning) rungwise_tuning_phase{phase="Running"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the ended trials of {{ $labels.namespace }}/{{ $labels.tuning }} failed"
          description: kubectl get tuningtrials gives each one's reason.

      # A broken script fails its Tuning too soon for the rule above. This one clears itself after an hour.
      - alert: RungwiseTuningFailed  # A Tuning failed in the last hour.
        expr: |
          max by (namespace, tuning) (rungwise_tuning_phase{phase="Failed"}) == 1
          unless max by (namespace, tuning) (max_over_time(rungwise_tuning_phase{phase="Failed"}[1h] offset 1h)) == 1
        for: 2m
        labels: {severity: info}
        annotations:
          summary: "Tuning {{ $labels.namespace }}/{{ $labels.tuning }} failed"
          description: Its Failed condition says why. Applying a corrected spec carries on from there.

      - alert: RungwiseOperatorAbsent  # No replica has led for 5 minutes.
        expr: absent(rungwise_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Rungwise operator leads
          description: No trial starts or is pruned, and running ones train on. Check the operator's pods and the scrape.

      - alert: RungwiseAPIErrors  # Over a tenth of API requests have failed for 10 minutes.
        expr: |
          sum(rate(rungwise_api_requests_total{code=~"error|429|5.."}[5m]))
          / sum(rate(rungwise_api_requests_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of Rungwise's requests to the API server fail"
          description: Reports and verdicts are delayed. Check the API server's health and its limits on request rates.
