"""Lays the figures out as tables, and holds gangop's to their targets."""

import statistics

from tests.fleet import measures

LEAST_OF_GREEDY, MOST_HELD, MOST_SECONDS = 0.97, 0.005, 5


def table(rows):
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
    return "\n".join(lines)


def _percent(share):
    return "-" if share is None else f"{share:.2%}"


def _span(seconds):
    if seconds < 600:
        return f"{seconds:.2f} s"
    return f"{seconds / 60:.0f} min" if seconds < 3600 else f"{seconds / 3600:.2f} h"


def _verdict(is_met):
    return "met" if is_met else "MISSED"


def queue_table(records, jobs):
    def row(title, field, **keywords):
        return title, *(_percent(measures.share(r, field, **keywords)) for r in records.values())

    rows = [
        ("", *records),
        row("GPU time in use while jobs wait", "running", backlog=True),
        row("GPU time bound to gangs that are not running", "bound"),
        row("GPU time free, but kept for gangs that wait", "reserved"),
    ]
    waits = [measures.waits(record, jobs) for record in records.values()]
    for size, alike in waits[0].items():
        cells = (
            " / ".join(_span(measures.percentile(each[size], percent)) for percent in (50, 99))
            for each in waits
        )
        rows.append((f"Wait of {len(alike)} jobs of {size} GPUs, median / p99", *cells))
    return table(rows)


def queue_targets(records, jobs):
    """Rows of a measure, its target, gangop's figure and the verdict."""
    ours, greedy = (
        measures.share(records[n], "running", backlog=True) for n in ("gangop", "greedy")
    )
    title, target = "GPU time in use under a backlog", f"at least {LEAST_OF_GREEDY} of greedy's"
    if ours is not None and greedy:
        yield title, target, f"{ours / greedy:.3f}", _verdict(ours / greedy >= LEAST_OF_GREEDY)
    else:
        yield title, target, "no backlog", "-"
    size = max(job.size for job in jobs)
    ours, fifo = (
        measures.percentile(measures.waits(records[n], jobs)[size], 99) for n in ("gangop", "FIFO")
    )
    verdict = _verdict(ours <= fifo) + (f" by {_span(ours - fifo)}" if ours > fifo else "")
    yield (
        "p99 wait of the largest gangs",
        f"no more than FIFO's {_span(fifo)}",
        _span(ours),
        verdict,
    )
    bound, reserved = (measures.share(records["gangop"], f) or 0 for f in ("bound", "reserved"))
    for title, held in (
        ("GPU time held by gangs that are not running", bound + reserved),
        ("  of which by their bound pods", bound),
    ):
        yield title, f"under {MOST_HELD:.1%}", _percent(held), _verdict(held < MOST_HELD)


def _downtime(outage):
    return "to the end" if outage.running is None else _span(outage.running - outage.start)


def fault_table(records, run):
    """A fault has no figure where the run was not on that node, or was down already."""
    outages = [{round(o.start): o for o in r.outages if o.job == run} for r in records.values()]
    rows = [("Downtime for the fault on day", *records)]
    for start in sorted({start for each in outages for start in each}):
        cells = (_downtime(each[start]) if start in each else "-" for each in outages)
        rows.append((f"{start / 86400:.2f}", *cells))
    downtimes = [
        [(o.running or record.usage[-1].time) - o.start for o in each.values()]
        for each, record in zip(outages, records.values(), strict=True)
    ]
    for title, summary in ("Median", statistics.median), ("Total", sum):
        rows.append((title, *(_span(summary(each)) if each else "-" for each in downtimes)))
    for title, field in ("in use", "running"), ("bound, but idle", "bound"), ("kept", "reserved"):
        shares = (_percent(measures.share(record, field)) for record in records.values())
        rows.append((f"GPU time {title}", *shares))
    return table(rows)


def fault_target(record, scenario, run):
    """It covers each fault that took one node of the run while a spare stood by."""
    title = "From a lost node to all ranks bound, with a spare"
    target = f"under {MOST_SECONDS} s"
    outages = [o for o in record.outages if o.job == run]
    if not (covered := [o for o in outages if o.had_spare and o.faults == 1]):
        return title, target, f"a spare for none of {len(outages)} faults", "-"
    longest = max((o.bound or record.usage[-1].time) - o.start for o in covered)
    # A node's conditions have whole seconds, so gangop can count it as lost a moment early.
    longest = max(longest - scenario.lost_after - scenario.grace, 0)
    figure = f"{_span(longest)} at most, in {len(covered)} of {len(outages)} faults"
    return title, target, figure, _verdict(longest < MOST_SECONDS)
