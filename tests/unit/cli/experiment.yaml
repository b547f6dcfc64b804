apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata:
  name: classifier
spec:
  objective:
    type: maximize
    goal: 0.99
    objectiveMetricName: Validation-accuracy
    additionalMetricNames: [loss]
  algorithm:
    algorithmName: random
    algorithmSettings:
      - {name: random_state, value: "10"}
  maxTrialCount: 3
  maxFailedTrialCount: 2
  parameters:
    - {name: lr, parameterType: double, feasibleSpace: {min: "1e-3", max: "0.1", distribution: logUniform}}
    - {name: num-layers, parameterType: int, feasibleSpace: {min: "2", max: "6", step: "2"}}
    - {name: batch-size, parameterType: discrete, feasibleSpace: {list: ["32", "64"]}}
    - {name: tag, parameterType: categorical, feasibleSpace: {list: ["007", "1.0", "no"]}}
    - {name: optimizer, parameterType: categorical, feasibleSpace: {list: [adam]}}
  trialTemplate:
    primaryContainerName: training
    trialParameters:
      - {name: learningRate, description: The learning rate, reference: lr}
      - {name: layers, reference: num-layers}
      - {name: trialName, reference: "${trialSpec.Name}"}
    trialSpec:
      apiVersion: batch/v1
      kind: Job
      spec:
        backoffLimit: 1
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: training
                image: example.com/train:1
                command: [echo, '"$NAME";', echo, "Validation-accuracy: 9;", echo]
                args: ["Validation-accuracy=${trialParameters.learningRate}", "layers=${trialParameters.layers}"]
                env:
                  - {name: NAME, value: "${trialParameters.trialName}"}
