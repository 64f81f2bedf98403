"""What a replay is given, and what it records. Times are in seconds."""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

NODE_GPUS = 8


class Job(NamedTuple):
    name: str
    submitted: float
    duration: float
    gpus: int
    spares: int = 0

    @property
    def pods(self):
        return math.ceil(self.gpus / NODE_GPUS)

    @property
    def pod_gpus(self):
        """A job of more than one node takes whole nodes."""
        return min(self.gpus, NODE_GPUS)

    @property
    def size(self):
        return self.pods * self.pod_gpus


class Fault(NamedTuple):
    node: int
    start: float
    end: float


@dataclass(frozen=True)
class Scenario:
    nodes: int
    jobs: list
    faults: list = ()
    startup: float = 60
    """From a pod's binding until it runs."""
    grace: int = 30
    """A pod that is deleted takes all of this to stop."""
    lost_after: int = 60
    """From a fault until its node counts as lost."""
    most_waiting: float = math.inf
    """A job is submitted only while fewer than this many have yet to start."""
    end: float = math.inf


class Usage(NamedTuple):
    """From `time` until the next such record. All but `waiting` count GPUs."""

    time: float
    waiting: int
    capacity: int
    running: int
    bound: int
    """Bound to gangs that neither run nor are starting up, and to spares."""
    reserved: int
    """Free, but kept for a gang that waits."""


@dataclass
class Outage:
    """A fault that has stopped a job."""

    job: str
    start: float
    had_spare: bool = False
    faults: int = 1
    """More can strike before the job runs again."""
    bound: float | None = None
    running: float | None = None


@dataclass
class Record:
    usage: list = field(default_factory=list)
    submitted: dict = field(default_factory=dict)
    started: dict = field(default_factory=dict)
    """When all of a job's pods were first bound."""
    outages: list = field(default_factory=list)

    def note(self, usage):
        if self.usage and self.usage[-1].time == usage.time:
            self.usage.pop()
        self.usage.append(usage)

    def arrivals(self, scenario, pending: deque, now):
        """Takes the jobs that are due from `pending`."""
        while (
            pending
            and pending[0].submitted <= now
            and len(self.submitted) - len(self.started) < scenario.most_waiting
        ):
            self.submitted[pending[0].name] = now
            yield pending.popleft()

    def open_outage(self, name):
        return next((o for o in self.outages if o.job == name and o.running is None), None)
