"""Two queues to compare with. They decide in no time, and put each pod on the fullest node.

Strict FIFO starts only the oldest job. Greedy starts every job that fits, oldest first.
A job that loses a node gives up the others, and queues again at its old place.
"""

import bisect
import heapq
import itertools
import math
from collections import deque

from tests.fleet.scenario import NODE_GPUS, Outage, Record, Usage


def fifo(scenario):
    return _Queue(scenario, is_strict=True).run()


def greedy(scenario):
    return _Queue(scenario, is_strict=False).run()


class _Attempt:
    def __init__(self, job, nodes):
        self.job, self.nodes = job, nodes
        self.running_since, self.is_broken = None, False


class _Queue:
    def __init__(self, scenario, is_strict):
        self._scenario, self._is_strict, self._record = scenario, is_strict, Record()
        self._free, self._down = [NODE_GPUS] * scenario.nodes, set()
        self._places = {job.name: place for place, job in enumerate(scenario.jobs)}
        self._waiting, self._attempts = [], {}
        self._now, self._events, self._order = 0, [], itertools.count()

    def run(self):
        scenario, record, pending = self._scenario, self._record, deque(self._scenario.jobs)
        for moment in {0, scenario.end, *(job.submitted for job in pending)}:
            self._at(moment, lambda: None)
        for fault in scenario.faults:
            self._at(fault.start, self._fail, fault.node)
            self._at(fault.end, self._down.remove, fault.node)
        while self._events and self._events[0][0] <= scenario.end:
            self._now = self._events[0][0]
            while self._events and self._events[0][0] == self._now:
                heapq.heappop(self._events)[2]()
            self._admit()
            while arrived := list(record.arrivals(scenario, pending, self._now)):
                self._waiting += arrived
                self._admit()
            record.note(self._usage())
        return record

    def _at(self, time, act, *args):
        if time < math.inf:
            heapq.heappush(self._events, (time, next(self._order), lambda: act(*args)))

    def _admit(self):
        too_large = math.inf
        for job in list(self._waiting):
            if job.size < too_large and (nodes := self._nodes_for(job)):
                self._bind(job, nodes)
            elif self._is_strict:
                return
            else:
                too_large = min(too_large, job.size)

    def _nodes_for(self, job):
        suited = (n for n, free in enumerate(self._free) if free >= job.pod_gpus)
        nodes = sorted((n for n in suited if n not in self._down), key=self._free.__getitem__)
        return nodes[: job.pods] if len(nodes) >= job.pods else None

    def _bind(self, job, nodes):
        self._waiting.remove(job)
        attempt = self._attempts[job.name] = _Attempt(job, nodes)
        for node in nodes:
            self._free[node] -= job.pod_gpus
        self._record.started.setdefault(job.name, self._now)
        if outage := self._record.open_outage(job.name):
            outage.bound = self._now
        self._at(self._now + self._scenario.startup, self._start, attempt)

    def _start(self, attempt):
        if attempt.is_broken:
            return
        attempt.running_since = self._now
        if outage := self._record.open_outage(attempt.job.name):
            outage.running = self._now
        self._at(self._now + attempt.job.duration, self._finish, attempt)

    def _finish(self, attempt):
        if not attempt.is_broken:
            self._release(attempt)

    def _release(self, attempt):
        del self._attempts[attempt.job.name]
        for node in attempt.nodes:
            self._free[node] += attempt.job.pod_gpus

    def _fail(self, node):
        self._down.add(node)
        for name, attempt in self._attempts.items():
            if node not in attempt.nodes:
                continue
            if outage := self._record.open_outage(name):
                outage.faults, outage.bound = outage.faults + 1, None
            else:
                self._record.outages.append(Outage(name, self._now))
            if not attempt.is_broken:
                since = attempt.running_since
                left = attempt.job.duration - (0 if since is None else self._now - since)
                attempt.is_broken, attempt.running_since = True, None
                gone = self._now + self._scenario.lost_after + self._scenario.grace
                self._at(gone, self._requeue, attempt, attempt.job._replace(duration=left))

    def _requeue(self, attempt, job):
        self._release(attempt)
        bisect.insort(self._waiting, job, key=lambda each: self._places[each.name])

    def _usage(self):
        attempts, record = self._attempts.values(), self._record
        free = sum(gpus for node, gpus in enumerate(self._free) if node not in self._down)
        broken = ((a.job, set(a.nodes) - self._down) for a in attempts if a.is_broken)
        return Usage(
            time=self._now,
            waiting=len(record.submitted) - len(record.started),
            capacity=(self._scenario.nodes - len(self._down)) * NODE_GPUS,
            running=sum(a.job.size for a in attempts if a.running_since is not None),
            bound=sum(job.pod_gpus * len(nodes) for job, nodes in broken),
            # FIFO keeps every free GPU for the oldest job, and at most its size is counted.
            reserved=min(free, self._waiting[0].size) if self._is_strict and self._waiting else 0,
        )
