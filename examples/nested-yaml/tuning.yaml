# An unchanged script that reads one nested YAML file. The parameters file is that file: dots in names nest, constants
# fill in the rest, and JSON is YAML.
#   rungwise run --code examples/nested-yaml examples/nested-yaml/tuning.yaml     (add --local to run without a cluster)
apiVersion: rungwise.dev/v1alpha1
kind: Tuning
metadata:
  name: nested-yaml
spec:
  objective: {metric: val.loss, mode: min}  # printed as {"val": {"loss": ...}}
  parameters:
    - {name: optimizer.name, choice: [plain, momentum]}
    - {name: optimizer.lr, float: {min: 1.0e-6, max: 1.0e-3, log: true}}
    - {name: optimizer.momentum, float: {min: 0.5, max: 0.9, step: 0.1}, when: "optimizer.name == 'momentum'"}
    - {name: problem.start, value: [-1.0, 1.0], type: float}
    - {name: training.epochs, value: 9}
    - {name: training.steps_per_epoch, value: 100}
  metrics: {source: stdout, step: epoch}
  maxSteps: 9
  maxTrials: 12
  parallelism: 2
  gpus: {count: 0}
  template:
    spec:
      containers:
        - name: train
          image: example.com/python-with-pyyaml:1  # any image with Python and PyYAML
          command: [python, train.py]
          args: ["--config=$(trial.paramsFile)"]
          resources:
            limits: {memory: 256Mi}
