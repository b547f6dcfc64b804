"""Converts the manifests and the results of other tuners."""
