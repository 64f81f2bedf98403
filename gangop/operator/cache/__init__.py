"""Watches the cluster, and reduces each object to a compact record."""
