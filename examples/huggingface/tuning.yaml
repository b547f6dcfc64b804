# In this folder:
#   python -m classifier.data data
#   rungwise run --code . --requirements requirements.txt --data train=./data tuning.yaml
#   rungwise fetch classifier/best ./model
#   python evaluate.py model/checkpoint
apiVersion: rungwise.dev/v1alpha1
kind: Tuning
metadata:
  name: classifier
spec:
  objective: {metric: eval_loss, mode: min, select: best}
  parameters:
    - {name: learning_rate, float: {min: 1e-4, max: 1e-2, log: true}}
  maxSteps: 4
  maxTrials: 4
  parallelism: 2
  template:
    spec:
      containers:
        - name: train
          image: localhost/rungwise/trainer:dev  # It has PyTorch, but not Transformers.
          command: [python, train.py]
          resources:
            limits: {memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
