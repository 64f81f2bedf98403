"""The stage Group: which pods have to start together."""
