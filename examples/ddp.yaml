# Each trial is two pods that train one model together. ASHA ends both when it prunes the trial.
#   kubectl apply -f examples/checkpoints-claim.yaml -f examples/ddp.yaml
#   rungwise logs ddp/0 --pod 1
apiVersion: rungwise.dev/v1alpha1
kind: Tuning
metadata:
  name: ddp
spec:
  objective: {metric: accuracy, mode: max}
  parameters:
    - {name: lr, float: {min: 1.0e-4, max: 1.0e-1, log: true}}
    - {name: width, int: {min: 32, max: 256, step: 32}}
    - {name: epochs, value: 27}
  maxSteps: 27
  maxTrials: 6
  nodes: 2
  gpus: {count: 1}  # in each pod; torchrun starts one process for each
  checkpoints: {claimName: checkpoints}
  template:
    spec:
      containers:
        - name: train
          image: localhost/rungwise/trainer:dev
          command: [torchrun, trainer-image/ddp.py]
          env:
            - {name: OMP_NUM_THREADS, value: "1"}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 4Gi}
