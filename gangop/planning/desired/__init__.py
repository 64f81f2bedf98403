"""The stage Resolve: the gangs that a set should have, after validation, scaling and rollout."""
