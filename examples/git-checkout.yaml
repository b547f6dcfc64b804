# For a project too large for `rungwise run --code`: an init container fetches one commit into a volume that a stock
# image runs from. Set REPOSITORY, COMMIT and the command. The script prints its metrics, so it needs no client.
apiVersion: rungwise.dev/v1alpha1
kind: Tuning
metadata:
  name: git-checkout
spec:
  objective: {metric: val_loss, mode: min}
  parameters:
    - {name: lr, float: {min: 1.0e-4, max: 1.0e-1, log: true}}
    - {name: epochs, value: 9}
  metrics: {source: stdout, step: epoch}
  maxSteps: 9
  maxTrials: 20
  parallelism: 4
  template:
    spec:
      volumes:
        - {name: code, emptyDir: {}}
      initContainers:
        - name: checkout
          image: alpine/git
          workingDir: /code
          env:
            - {name: REPOSITORY, value: "https://git.example.com/team/project.git"}
            # A full commit hash, not a branch: every trial must run the same code.
            - {name: COMMIT, value: "0123456789abcdef0123456789abcdef01234567"}
          command:
            - sh
            - -ec
            - |
              git init --quiet project
              git -C project fetch --quiet --depth 1 "$REPOSITORY" "$COMMIT"
              git -C project checkout --quiet FETCH_HEAD
          volumeMounts:
            - {name: code, mountPath: /code}
      containers:
        - name: train
          image: pytorch/pytorch
          workingDir: /code/project
          command: [python, train.py]
          args: ["$(params.*)"]
          resources:
            limits: {memory: 8Gi}
          volumeMounts:
            - {name: code, mountPath: /code}
