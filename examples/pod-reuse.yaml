# Short trials: each pod imports PyTorch once and forks a new process for every trial.
#   kubectl apply -f examples/pod-reuse.yaml
apiVersion: rungwise.dev/v1alpha1
kind: Tuning
metadata:
  name: pod-reuse
spec:
  objective: {metric: accuracy, mode: max}
  parameters:
    - {name: lr, float: {min: 1.0e-4, max: 1.0e-1, log: true}}
    - {name: width, int: {min: 32, max: 256, step: 32}}
    - {name: epochs, value: 9}
  maxSteps: 9
  maxTrials: 32
  parallelism: 2
  podReuse: {}  # torch is found among the script's imports
  template:
    spec:
      containers:
        - name: train
          image: localhost/rungwise/trainer:dev
          command: [python, trainer-image/train.py]
          env:
            - {name: OMP_NUM_THREADS, value: "1"}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 4Gi}
