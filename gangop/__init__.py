"""A Kubernetes operator for workloads whose pods are useless alone."""
