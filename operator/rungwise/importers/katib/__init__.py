"""Converts Katib Experiments (kubeflow.org/v1beta1) to Tunings."""
