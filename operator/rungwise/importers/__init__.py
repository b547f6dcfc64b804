"""Converts the manifests of other tuners."""
