"""Reads traces of jobs and of node faults, or makes them up."""

import csv
import io
import json
import math
import random
from collections import Counter
from pathlib import Path

from tests.fleet.scenario import NODE_GPUS, Fault, Job

HOUR, DAY = 3600, 86400
COLUMNS = "submission_time", "duration", "num_gpu"
# For a made-up job of each size in GPUs: how common it is, and its median duration.
MIX = {1: (30, 2), 2: (5, 2), 4: (10, 2), 8: (40, 3), 16: (8, 4), 32: (5, 6), 64: (2, 6)}


class TraceError(Exception):
    pass


def _text(path):
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise TraceError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise TraceError(f"{path}: is not UTF-8 text. Save it as that.") from None


def _number(value, name, where):
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise TraceError(f"{where}: {name} is {value!r}, and must be a number from 0, like 12.5.")
    return number


def read_jobs(path):
    """A CSV file with `COLUMNS`. The jobs are returned in the order of their submission."""
    reader = csv.reader(io.StringIO(_text(path)))
    try:
        rows = [(reader.line_num, row) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise TraceError(f"{path}, line {reader.line_num}: {error}.") from None
    header = [name.strip().lower() for name in rows[0][1]] if rows else []
    if any(header.count(name) != 1 for name in COLUMNS):
        raise TraceError(
            f"{path}: the first line must name each of the columns {', '.join(COLUMNS)} once, "
            "with commas between them."
        )
    found = []
    for line, row in rows[1:]:
        where = f"{path}, line {line}"
        if len(row) != len(header):
            raise TraceError(f"{where}: has {len(row)} values for {len(header)} columns.")
        submitted, duration, gpus = (_number(row[header.index(c)], c, where) for c in COLUMNS)
        if gpus < 1 or gpus % 1:
            raise TraceError(f"{where}: num_gpu is {gpus:g}, and must be a whole number from 1.")
        found.append((submitted, duration, int(gpus)))
    if not found:
        raise TraceError(f"{path}: has no jobs.")
    return _named(sorted(found, key=lambda each: each[0]))


def _named(rows):
    return [Job(f"job{number}", *row) for number, row in enumerate(rows)]


def read_faults(path):
    """A JSON list of events. Node 0 is the server with the most faults, and so on."""
    try:
        events = json.loads(_text(path))
    except json.JSONDecodeError as error:
        raise TraceError(f"{path}, line {error.lineno}: is not JSON: {error.msg}.") from None
    if not (isinstance(events, list) and events):
        raise TraceError(f"{path}: must be a list of events, with one at least.")
    changes = []
    for number, event in enumerate(events, 1):
        where = f"{path}, event {number}"
        if not (isinstance(event, dict) and isinstance(event.get("node_id"), str | int)):
            raise TraceError(f"{where}: must be an object with a node_id.")
        if (kind := event.get("event_type")) not in ("fault_start", "fault_end"):
            raise TraceError(f"{where}: event_type is {kind!r}, not fault_start or fault_end.")
        time = _number(event.get("event_time"), "event_time", where) * DAY
        changes.append((time, kind == "fault_end", str(event["node_id"]), where))
    # One node's faults can overlap. It is out from the first start to the last end.
    depth, since, spans = Counter(), {}, []
    for time, ends, node, where in sorted(changes):
        depth[node] += -1 if ends else 1
        if depth[node] < 0:
            raise TraceError(f"{where}: ends a fault of {node} that has not started.")
        since.setdefault(node, time)
        if not depth[node]:
            spans.append((node, since.pop(node), time))
    spans += ((node, start, math.inf) for node, start in since.items())
    ranks = {node: k for k, (node, _) in enumerate(Counter(s[0] for s in spans).most_common())}
    return sorted((Fault(ranks[node], *times) for node, *times in spans), key=lambda f: f.start)


def made_up_jobs(seed, count, nodes):
    """Poisson arrivals that would just fill so many nodes, with log-normal durations."""
    rng = random.Random(seed)
    weights = [weight * (size <= nodes * NODE_GPUS) for size, (weight, _) in MIX.items()]
    sizes = rng.choices(list(MIX), weights, k=count)
    durations = [round(MIX[size][1] * HOUR * rng.lognormvariate(0, 1)) for size in sizes]
    span = sum(map(math.prod, zip(sizes, durations, strict=True))) / (nodes * NODE_GPUS)
    times = sorted(round(rng.uniform(0, span)) for _ in sizes)
    return _named(zip(times, durations, sizes, strict=True))


def made_up_faults(seed, nodes, seconds):
    """Each node fails about every 30 days, and is out for a median of 12 hours."""
    rng, faults = random.Random(seed), []
    for node in range(nodes):
        end = 0
        while (start := end + rng.expovariate(1 / (30 * DAY))) < seconds:
            end = start + 12 * HOUR * rng.lognormvariate(0, 1)
            faults.append(Fault(node, start, end))
    return sorted(faults, key=lambda fault: fault.start)


def window(jobs, first, count):
    """So many jobs from the one of that index, with the first of them at time 0."""
    if not (chosen := jobs[first : first + count]):
        raise TraceError(f"The trace has only {len(jobs)} jobs, so {first} cannot be skipped.")
    return [job._replace(submitted=job.submitted - chosen[0].submitted) for job in chosen]
