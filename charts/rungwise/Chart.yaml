apiVersion: v2
name: rungwise
description: Hyperparameter tuning on Kubernetes, with one pod per trial and early stopping by ASHA
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
keywords: [hyperparameter-tuning, machine-learning, gpu, operator]
annotations:
  licenses: Apache-2.0
