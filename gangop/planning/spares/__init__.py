"""Spares: the nodes that a running gang holds, to take the place of lost ones."""
