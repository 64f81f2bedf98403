"""The reconcile loop, and the one executor that writes."""
