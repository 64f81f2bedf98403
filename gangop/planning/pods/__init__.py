"""Builds the pods of a clique."""
