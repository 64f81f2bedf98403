"""The stage Recover: what a failure, a timeout, a preemption or a drain does to a gang."""
