"""This folder comes first on the PYTHONPATH of local trials, so it holds nothing but `sitecustomize`."""
