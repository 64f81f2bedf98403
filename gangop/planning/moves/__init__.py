"""The stage Move: restarts a model replica on other nodes, once those have been found."""
