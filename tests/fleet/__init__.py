"""Replays traces of jobs and node faults through the real operator, beside two plain queues."""
