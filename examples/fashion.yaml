# A PyTorch classifier on Fashion-MNIST, with the default search, stopped early with ASHA.
#   kubectl apply -f examples/fashion.yaml
#   rungwise run --local examples/fashion.yaml     (from the repository's root; needs torch and the data)
apiVersion: rungwise.dev/v1alpha1
kind: Tuning
metadata:
  name: fashion
spec:
  objective: {metric: accuracy, mode: max}
  parameters:
    - {name: lr, float: {min: 1.0e-4, max: 1.0e-1, log: true}}
    - {name: weight_decay, float: {min: 1.0e-5, max: 1.0, log: true}}
    - {name: batch_size, choice: [128, 256]}
    - {name: width, int: {min: 32, max: 256, step: 32}}
    - {name: layers, int: {min: 1, max: 3}}
    - {name: dropout, float: {min: 0, max: 0.6, step: 0.1}}
    - {name: epochs, value: 27}
  maxSteps: 27  # epochs; ASHA judges each trial after 3 and after 9
  maxTrials: 16
  parallelism: 4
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
