"""Turns the record of a replay into figures. The same code serves all the queues."""

import itertools
import math
from collections import defaultdict


def share(record, field, *, backlog=False):
    """The share of the working nodes' GPU time that is in that field of `Usage`, if there is any.

    It is taken over the whole replay, or with `backlog` over the time in which some job waits.
    """
    part = whole = 0
    for usage, following in itertools.pairwise(record.usage):
        if usage.waiting or not backlog:
            part += getattr(usage, field) * (following.time - usage.time)
            whole += usage.capacity * (following.time - usage.time)
    return part / whole if whole else None


def percentile(values, percent):
    """By nearest rank, so the 99th of fewer than 100 values is the greatest."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def waits(record, jobs):
    """For each size in GPUs, the seconds from a job's submission until all its pods are bound."""
    found = defaultdict(list)
    for job in jobs:
        found[job.size].append(record.started[job.name] - record.submitted[job.name])
    return dict(sorted(found.items()))
