"""The running operator: its cache, its reconcile loop and the one executor that writes."""
