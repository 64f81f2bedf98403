"""The stage Recover: what a failure, a timeout or a preemption does to a gang."""
