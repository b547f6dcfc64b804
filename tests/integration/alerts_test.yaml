# For `promtool test rules`: each alert fires when it should, and only then.
rule_files: [../../charts/rungwise/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a block alerts after 15 minutes, unless it has cleared
    interval: 1m
    input_series:
      - {series: 'rungwise_tuning_blocked{namespace="a", tuning="stuck", reason="NoGPU"}', values: 1x30}
      - {series: 'rungwise_tuning_blocked{namespace="a", tuning="brief", reason="NoGPU"}', values: 1x12 stale}
    alert_rule_test:
      - {alertname: RungwiseTuningBlocked, eval_time: 10m}
      - alertname: RungwiseTuningBlocked
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, tuning: stuck, reason: NoGPU}
            exp_annotations:
              summary: "Tuning a/stuck is blocked: NoGPU"
              description: Its Progressing condition says what to check. Work resumes when the cause goes.

  - name: a question alerts at once, and a success only when it is new
    interval: 1m
    input_series:
      - {series: 'rungwise_tuning_blocked{namespace="a", tuning="asks", reason="RevisionChanged"}', values: 1x30}
      - {series: 'rungwise_tuning_blocked{namespace="a", tuning="waits", reason="NoGPU"}', values: 1x30}
      - {series: 'rungwise_tuning_phase{namespace="a", tuning="new", phase="Succeeded"}', values: 0x4 1x30}
      - {series: 'rungwise_tuning_phase{namespace="a", tuning="old", phase="Succeeded"}', values: 1x30}
    alert_rule_test:
      - alertname: RungwiseTuningWaitsForAnswer
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, tuning: asks, reason: RevisionChanged}
            exp_annotations:
              summary: "Tuning a/asks waits for an answer: RevisionChanged"
              description: Its message has the question, and the edit that answers it. Nothing new starts until then.
      - alertname: RungwiseTuningSucceeded
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: info, namespace: a, tuning: new}
            exp_annotations:
              summary: Tuning a/new succeeded
              description: "`rungwise best` shows its winner, and any warning."
      - {alertname: RungwiseTuningSucceeded, eval_time: 25m}

  - name: a new stall alerts for half an hour; old ones that a new leader finds do not
    interval: 1m
    input_series:
      - {series: 'rungwise_stalls_total{namespace="a", tuning="hangs", pod="one"}', values: 0x5 1x60}
      - {series: 'rungwise_stalls_total{namespace="a", tuning="old", pod="one"}', values: 4x4 stale}
      - {series: 'rungwise_stalls_total{namespace="a", tuning="old", pod="two"}', values: _x5 4x60}
    alert_rule_test:
      - {alertname: RungwiseTrialsStalled, eval_time: 4m}
      - alertname: RungwiseTrialsStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, tuning: hangs}
            exp_annotations:
              summary: Trials of a/hangs stopped reporting and were ended
              description: Each one's status.logTail shows where it hung. If they were only slow, raise progressTimeout.
      - {alertname: RungwiseTrialsStalled, eval_time: 45m}

  - name: only many failures, as a large share of a running Tuning, alert
    interval: 1m
    input_series:
      - {series: 'rungwise_trials{namespace="a", tuning="bad", phase="Failed", reason="Error"}', values: 2x10}
      - {series: 'rungwise_trials{namespace="a", tuning="bad", phase="Failed", reason="OutOfMemory"}', values: 2x10}
      - {series: 'rungwise_trials{namespace="a", tuning="bad", phase="Pruned", reason="BelowCutoff"}', values: 6x10}
      - {series: 'rungwise_tuning_phase{namespace="a", tuning="bad", phase="Running"}', values: 1x10}
      - {series: 'rungwise_trials{namespace="a", tuning="large", phase="Failed", reason="Error"}', values: 5x10}
      - {series: 'rungwise_trials{namespace="a", tuning="large", phase="Pruned", reason="BelowCutoff"}', values: 95x10}
      - {series: 'rungwise_tuning_phase{namespace="a", tuning="large", phase="Running"}', values: 1x10}
      - {series: 'rungwise_trials{namespace="a", tuning="young", phase="Failed", reason="Error"}', values: 1x10}
      - {series: 'rungwise_tuning_phase{namespace="a", tuning="young", phase="Running"}', values: 1x10}
      - {series: 'rungwise_trials{namespace="a", tuning="over", phase="Failed", reason="Error"}', values: 9x10}
      - {series: 'rungwise_tuning_phase{namespace="a", tuning="over", phase="Running"}', values: 0x10}
    alert_rule_test:
      - alertname: RungwiseHighFailureRate
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, tuning: bad}
            exp_annotations:
              summary: 40% of the ended trials of a/bad failed
              description: kubectl get tuningtrials gives each one's reason.

  - name: a failed Tuning alerts for an hour
    interval: 1m
    input_series:
      - {series: 'rungwise_tuning_phase{namespace="a", tuning="broken", phase="Failed"}', values: 0x5 1x90}
    alert_rule_test:
      - {alertname: RungwiseTuningFailed, eval_time: 5m}
      - alertname: RungwiseTuningFailed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: info, namespace: a, tuning: broken}
            exp_annotations:
              summary: Tuning a/broken failed
              description: Its Failed condition says why. Applying a corrected spec carries on from there.
      - {alertname: RungwiseTuningFailed, eval_time: 70m}

  - name: a follower alone is no operator
    interval: 1m
    input_series:
      - {series: 'rungwise_leader{pod="one"}', values: 1x10 stale}
      - {series: 'rungwise_leader{pod="two"}', values: 0x20 1x10}
    alert_rule_test:
      - {alertname: RungwiseOperatorAbsent, eval_time: 14m}
      - alertname: RungwiseOperatorAbsent
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Rungwise operator leads
              description: No trial starts or is pruned, and running ones train on. Check the operator's pods and the scrape.
      - {alertname: RungwiseOperatorAbsent, eval_time: 22m}

  - name: conflicts are routine, but a failing API server is not
    interval: 1m
    input_series:
      - {series: 'rungwise_api_requests_total{code="200"}', values: 0+60x50}
      - {series: 'rungwise_api_requests_total{code="409"}', values: 0+60x50}
      - {series: 'rungwise_api_requests_total{code="503"}', values: 0x20 40+40x30}
    alert_rule_test:
      - {alertname: RungwiseAPIErrors, eval_time: 20m}
      - alertname: RungwiseAPIErrors
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 25% of Rungwise's requests to the API server fail
              description: Reports and verdicts are delayed. Check the API server's health and its limits on request rates.
