# Accuracy against the measured latency of a PyTorch model, within a limit on its size.
#   kubectl apply -f examples/latency.yaml
#   rungwise best latency                          (the winner, and the best accuracy at each latency)
apiVersion: rungwise.dev/v1alpha1
kind: Tuning
metadata:
  name: latency
spec:
  objective:
    metric: accuracy
    mode: max
    tradeOffs: [{metric: latency_ms, mode: min}]
    subjectTo: ["size_mb < 2"]
    settled: [size_mb]  # a larger model is stopped before it has trained
  parameters:
    - {name: lr, float: {min: 1.0e-4, max: 1.0e-1, log: true}}
    - {name: width, int: {min: 8, max: 1024, log: true}}
    - {name: layers, int: {min: 1, max: 4}}
    - {name: epochs, value: 27}
  maxSteps: 27
  maxTrials: 24
  parallelism: 2
  template:
    spec:
      containers:
        - name: train
          image: localhost/rungwise/trainer:dev
          command: [python, trainer-image/latency.py]
          env:
            - {name: OMP_NUM_THREADS, value: "1"}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 4Gi}
