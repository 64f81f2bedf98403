"""Keeps count of the capacity of the nodes, and runs the admission queue on it."""
