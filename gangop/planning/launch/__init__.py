"""The stage Launch: creates pods, and lifts their gates."""
