"""Building pods and reading their status. Pure. Kubernetes' own messages are read here and nowhere else."""
