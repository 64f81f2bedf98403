"""Lays the queue and the free GPUs out for a terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime

from gangop.cli.fitting import Row, fitted, page_width, titled, wrapped
from gangop.cli.options import Target
from gangop.reports.gpus import Counts, FreeGpus, added
from gangop.reports.queue import OWN_QUEUE, QueueReport, WaitingGang
from gangop.reports.words import counted, lasting, listed

_LONGEST_QUEUE_NAME = 17


def lines(
    report: QueueReport, now: datetime, target: Target, *, namespace: str, limit: int
) -> Iterator[str]:
    """With no namespace, the gangs may be of any. With a limit of 0, nothing is summed up."""
    own = [each for each in report.items if each.queued_by == OWN_QUEUE]
    others = [each for each in report.items if each.queued_by != OWN_QUEUE]
    most = limit or len(report.items)
    if shown := own[:most] + others[:most]:
        header = Row(("PLACE", "GANG", "PODS", "GPUS", "PRIORITY", "WAIT"), ["BLOCKER"])
        yield from fitted([header, *(_row(g, now, namespace) for g in shown)], names=1)
        yield from _more(own[most:], "in gangop's queue")
        yield from _more(others[most:], "outside gangop's queue")
    else:
        where = f"the namespace {namespace}" if namespace else "any namespace that you may see"
        yield from wrapped(f"No gang waits for nodes in {where}.", page_width())
    if report.free_gpus:
        yield from ["", *_racks(report.free_gpus, limit)]
    if notes := [
        line for each in _notes(report, shown, namespace, target) for line in titled(*each)
    ]:
        yield from ["", *notes]


def _name(gang: WaitingGang, namespace: str) -> str:
    return gang.name if namespace else f"{gang.namespace}/{gang.name}"


def _known(value: object) -> str:
    return "?" if value is None else str(value)


def _row(gang: WaitingGang, now: datetime, namespace: str) -> Row:
    place = _known(gang.position) if gang.queued_by == OWN_QUEUE else gang.queued_by or "-"
    remarks = [
        "above its minimum" if gang.surplus else "",
        "replaces earlier pods" if gang.replacement else "",
        f"{counted(gang.held_nodes, 'node')} kept for it" if gang.held_nodes else "",
    ]
    if len(place) > _LONGEST_QUEUE_NAME:
        place, remarks = "other", [*remarks, f"queued by {place}"]
    wait = gang.waiting_since and lasting(int((now - gang.waiting_since).total_seconds()))
    sizes = map(_known, (gang.pods, gang.gpus, gang.priority, wait and wait.replace(".0s", "s")))
    blocker = ", ".join(filter(None, [gang.reason, *remarks]))
    return Row([place, _name(gang, namespace), *sizes], [blocker])


def _more(gangs: Sequence[WaitingGang], where: str) -> Iterator[str]:
    if gangs:
        pods = counted(sum(each.pods for each in gangs), "pod")
        yield f"And {len(gangs)} more {where}, with {pods}. --limit 0 lists them all."


def _racks(free: FreeGpus, limit: int) -> Iterator[str]:
    def row(name: str, c: Counts) -> Row:
        numbers = c.gpus, c.used, c.held, c.unavailable, c.free
        return Row([name, *map(str, numbers), f"{c.free_nodes}/{c.nodes}" if c.nodes else ""])

    if not free.total.gpus:
        yield "The cluster has no GPUs."
        return
    most = limit or len(free.racks)
    rows = [row(rack.name or "(no rack)", rack) for rack in free.racks[:most]]
    if rest := free.racks[most:]:
        sums = added(each.model_dump(exclude={"name"}, by_alias=False) for each in rest)
        rows.append(row(f"({len(rest)} more)", sums))
    rows += [row("(pooled)", free.pooled)] if free.pooled else []
    rows += [row("(total)", free.total)] if len(rows) > 1 else []
    header = "RACK", "GPUS", "USED", "KEPT", "UNAVAILABLE", "FREE", "FREE NODES"
    yield from fitted([Row(header), *rows])


def _notes(
    report: QueueReport, shown: Sequence[WaitingGang], namespace: str, target: Target
) -> Iterator[tuple[str, str]]:
    if report.warning:
        yield "Warning", report.warning
    if first := next((each for each in shown if each.message), None):
        explain = target.command("gangop", "explain", first.pod_clique_set, "-n", first.namespace)
        more = f"`{explain}` says more."
        yield "Reason", f"{_name(first, namespace)}: {first.message} {more}"
    queues = Counter(each.queued_by for each in shown)
    if others := [name for name in queues if name and name != OWN_QUEUE]:
        yield "Note", f"The order of the gangs that wait for {listed(others)} is not gangop's."
    if None in queues:
        yield "Note", "A - means that the gang is not in the queue yet. See BLOCKER."
    if report.free_gpus and any(each.held_nodes for each in shown):
        yield "Note", "GPUs that are kept for a gang count as USED until their pods have ended."
    if report.unbuilt_gangs:
        later = counted(report.unbuilt_gangs, "more gang")
        yield "Note", f"These sets get {later} as those above are admitted."
    if report.queue_length is None:
        if len(shown) > 1:
            yield "Note", "The gangs are listed by priority, and then by the age of their set."
    elif elsewhere := report.queue_length - sum(bool(each.position) for each in report.items):
        rest = counted(elsewhere, "other gang")
        everything = target.command("gangop", "queue", "-A")
        yield "Note", f"The queue also has {rest}. `{everything}` lists them all."
    for words in report.left_out:
        yield "Left out", words
