"""Lays reports out for a terminal. All that comes from the cluster goes through `clean`."""

import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence

from gangop.cli.drawing import Cell, guide, interval, progress, table, text
from gangop.cli.options import styled
from gangop.reports.explanation import Explanation
from gangop.reports.startup import SPARSE, WAITING, Timeline
from gangop.reports.tree import CliqueRow, GangRow, SetRow
from gangop.reports.words import counted, lasting, listed
from gangop.terminal import clean

_MARGIN = 9
_COLOURS = {
    **dict.fromkeys(("Ready", "Running", "Complete", "Succeeded"), "green"),
    **dict.fromkeys(("NotReady", "Pending", "Admitted", "Scheduled", "Unknown"), "yellow"),
    **dict.fromkeys(("Degraded", "Failed"), "red"),
}


def _paragraph(title: str, words: str, colour: str | None = None) -> Iterator[str]:
    """It is not wrapped in a pipe, so that grep finds a whole sentence."""
    wrapped = [clean(words)]
    if sys.stdout.isatty():
        width = max(min(shutil.get_terminal_size().columns, 110) - _MARGIN, 30)
        wrapped = textwrap.wrap(wrapped[0], width, break_long_words=False, break_on_hyphens=False)
    for position, line in enumerate(wrapped):
        yield styled(("" if position else title).ljust(_MARGIN), bold=True, fg=colour) + line


def explanation(report: Explanation) -> Iterator[str]:
    head = f"PodCliqueSet {report.namespace}/{report.name}: {report.summary}."
    yield styled(clean(head), bold=True) + ("" if report.waiting else " It waits for nothing.")
    for chain in report.chains:
        yield ""
        for position, link in enumerate(chain.links):
            first, *others = link.names
            alike = f" The same goes for {listed(others, 3)}." if others else ""
            words = f"{link.kind} {first} {link.meaning} ({link.reason}).{alike}"
            yield from _paragraph("Because" if position else "Symptom", words, "yellow")
        for position, cause in enumerate([chain.links[-1].message, *chain.causes]):
            yield from _paragraph("" if position else "Cause", cause, "red")
        for remedy in chain.remedies:
            yield from _paragraph("Remedy", remedy.text, "green")
            for command in remedy.commands:
                yield " " * (_MARGIN + 2) + styled(clean(command), fg="cyan")
    for note in report.notes:
        yield ""
        yield from _paragraph("Note", note)


def _progress(row: SetRow | GangRow | CliqueRow) -> list[str | Cell]:
    if row.scheduled_pods is None or row.ready_pods is None:
        return ["", f"?/{row.pods}", f"?/{row.pods}"]
    counts = f"{row.scheduled_pods}/{row.pods}", f"{row.ready_pods}/{row.pods}"
    return [progress(row.ready_pods, row.pods) if row.pods else "", *counts]


def _state(state: str) -> Cell:
    return text(state, _COLOURS.get(state, ""))


def _placement(gang: GangRow) -> str:
    domains = (
        f"{each.level}={','.join(each.values[:3])}{'' if each.met else ' (unmet)'}"
        for each in gang.domains
        if each.values
    )
    nodes = counted(len(gang.nodes), "node") if gang.nodes else ""
    return " in ".join(filter(None, [nodes, listed(domains, 3)]))


def trees(sets: Sequence[SetRow], *, namespaces: bool) -> Iterator[str]:
    rows: list[list[str | Cell]] = []
    notes: list[str] = []
    for each in sets:
        name = f"{each.namespace}/{each.name}" if namespaces else each.name
        rows.append([name, _state(each.state), *_progress(each), "", "", each.reason or ""])
        for gang in each.gangs:
            attempt = f" (attempt {gang.attempt})" if gang.attempt > 1 else ""
            is_last = gang is each.gangs[-1]
            label = guide(is_last) + gang.name + attempt
            rest = str(gang.minimum_pods), _placement(gang), gang.reason or ""
            rows.append([label, _state(gang.phase), *_progress(gang), *rest])
            for clique in gang.cliques:
                label = guide(is_last, clique is gang.cliques[-1]) + clique.name
                where = clique.nodes[0] if clique.nodes else ""
                where += f" +{len(clique.nodes) - 1}" if clique.nodes[1:] else ""
                rows.append([label, "", *_progress(clique), str(clique.minimum_pods), where])
        for title, words in _notes(each):
            notes += _paragraph(title, f"{name}: {words}")
    header = "NAME", "STATE", "PROGRESS", "BOUND", "READY", "MIN", "PLACEMENT", "REASON"
    yield from table([header, *rows])
    if notes:
        yield from ["", *notes]


def _notes(row: SetRow) -> Iterator[tuple[str, str]]:
    if row.warning:
        yield "Warning", row.warning
    for each in row.compute_domains:
        counts = f"{each.scheduled_nodes} scheduled, {each.joined_nodes} joined"
        needs = f"needs {each.required_nodes} nodes" if each.blocking else "has no quorum"
        yield "Domain", f"ComputeDomain {each.name} {needs}: {counts}, {each.ready_nodes} ready."
    if rollout := row.rollout:
        state = ", paused" if rollout.paused else ""
        counts = f"{rollout.done} done, {rollout.remaining} to go"
        yield "Rollout", f"to {row.revision}: {counts}{state}."
    if row.message:
        yield "Reason", row.message


def timeline(report: Timeline) -> Iterator[str]:
    def bar(start: float, seconds: float, colour: str) -> list[str | Cell]:
        return [interval(start, seconds, report.span, colour), lasting(seconds).rjust(6)]

    rows = []
    for lane in report.gangs:
        zero = report.zero(lane)
        state = lane.phase + (f", attempt {lane.attempt}" if lane.attempt > 1 else "")
        rows.append([lane.name, *bar(lane.start - zero, lane.seconds, "default"), state])
        for phase in lane.phases:
            colour, why = ("yellow", lane.reason or "") if phase.name == WAITING else ("blue", "")
            rows.append([f"  {phase.name}", *bar(phase.start - zero, phase.seconds, colour), why])
    since = f"{lasting(report.seconds)} from {report.started_at:%Y-%m-%d %H:%M:%S} UTC"
    yield styled(clean(f"PodCliqueSet {report.namespace}/{report.name}: {since}"), bold=True)
    yield from table(rows)
    yield from [SPARSE] if report.is_sparse else ()
    yield clean(report.summary)
