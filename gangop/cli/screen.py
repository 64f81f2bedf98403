"""Lays reports out for a terminal. All that comes from the cluster goes through `clean`."""

import shutil
import sys
import textwrap
from collections.abc import Collection, Iterator, Sequence

from gangop.cli.drawing import Cell, guide, interval, progress, stem, table, text
from gangop.cli.fitting import MARGIN, Row, beside_title, fits, fitted, titled
from gangop.cli.options import styled
from gangop.planning.scheduling.suspect_nodes import Suspect
from gangop.reports.explanation import Explanation
from gangop.reports.failures import PastFailure
from gangop.reports.startup import SPARSE, WAITING, Timeline
from gangop.reports.tree import CliqueRow, GangRow, SetRow
from gangop.reports.words import counted, lasting, listed, natural
from gangop.terminal import clean

# How much is shown of the last words of the latest failure, and of those before it.
_MOST_LINES, _FEW_LINES = 40, 3
# How many domains of a level are named, and how many a PodGang lists at most.
_MOST_DOMAINS, _MOST_STORED = 3, 20
_COLOURS = {
    **dict.fromkeys(("Ready", "Running", "Complete", "Succeeded"), "green"),
    **dict.fromkeys(("NotReady", "Pending", "Admitted", "Scheduled", "Unknown"), "yellow"),
    **dict.fromkeys(("Degraded", "Failed"), "red"),
}


def _paragraph(title: str, words: str, colour: str | None = None) -> Iterator[str]:
    """It is not wrapped in a pipe, so that grep finds a whole sentence."""
    wrapped = [clean(words)]
    if sys.stdout.isatty():
        width = max(min(shutil.get_terminal_size().columns, 110) - MARGIN, 30)
        wrapped = textwrap.wrap(wrapped[0], width, break_long_words=False, break_on_hyphens=False)
    return beside_title(title, wrapped, colour)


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
            only_looks = remedy.commands and not remedy.changes
            yield from _paragraph("Inspect" if only_looks else "Remedy", remedy.text, "green")
            for command in remedy.commands:
                yield " " * (MARGIN + 2) + styled(clean(command), fg="cyan")
        for position, step in enumerate(chain.next):
            yield from _paragraph("" if position else "Next", step.text, "blue")
    yield from _failures(report.failures)
    for note in report.notes:
        yield ""
        yield from _paragraph("Note", note)


def _failures(failures: Sequence[PastFailure]) -> Iterator[str]:
    for position, failure in enumerate(failures):
        yield from [] if position else [""]
        yield from _paragraph("Failure", failure.summary, "red")
        lines = (failure.failure.last_words or "").splitlines()
        for line in lines[-(_FEW_LINES if position else _MOST_LINES) :]:
            yield " " * (MARGIN + 2) + f"| {clean(line)}"


def _progress(row: SetRow | GangRow | CliqueRow) -> list[str | Cell]:
    if row.scheduled_pods is None or row.ready_pods is None:
        return ["", f"?/{row.pods}", f"?/{row.pods}"]
    counts = f"{row.scheduled_pods}/{row.pods}", f"{row.ready_pods}/{row.pods}"
    return [progress(row.ready_pods, row.pods) if row.pods else "", *counts]


def _state(state: str) -> Cell:
    return text(state, _COLOURS.get(state, ""))


def _placement(gang: GangRow) -> Iterator[str]:
    """Where the gang is, once for each level, and then which of its constraints are not met."""
    levels: dict[str, set[str]] = {}
    for each in (each for each in gang.domains if each.values):
        levels.setdefault(each.level, set()).update(each.values)
    domains = (f"{level}={_some(values)}" for level, values in levels.items())
    nodes = counted(len(gang.nodes), "node") if gang.nodes else ""
    is_whole = all(levels.keys() <= set(each.levels) for each in gang.cliques if each.pods)
    link = " in " if is_whole else ", partly in "
    if place := link.join(filter(None, [nodes, listed(domains, len(levels))])):
        yield place
    unmet = [
        f"{'required' if each.required else 'preferred'} {each.level} {each.constraint}"
        for each in gang.domains
        if not each.met
    ]
    if unmet:
        yield f"unmet: {listed(unmet, len(unmet))}"


def _some(domains: Collection[str]) -> str:
    shown, rest = sorted(domains, key=natural)[:_MOST_DOMAINS], len(domains) - _MOST_DOMAINS
    more = " and more" if len(domains) >= _MOST_STORED else f" +{rest}" if rest > 0 else ""
    return ",".join(shown) + more


def _branches(owner: SetRow, name: str) -> Iterator[Row]:
    """The remarks of each row are its placement and, last, its reason."""
    cells = [name, _state(owner.state), *_progress(owner), ""]
    yield Row(cells, ("", owner.reason or ""), stem(False) if owner.gangs else "")
    for gang in owner.gangs:
        attempt = f" (attempt {gang.attempt})" if gang.attempt > 1 else ""
        is_last = gang is owner.gangs[-1]
        label = guide(is_last) + gang.name + attempt
        cells = [label, _state(gang.phase), *_progress(gang), str(gang.minimum_pods)]
        yield Row(cells, (*_placement(gang), gang.reason or ""), stem(is_last, False))
        for clique in gang.cliques:
            path = is_last, clique is gang.cliques[-1]
            where = clique.nodes[0] if clique.nodes else ""
            where += f" +{len(clique.nodes) - 1}" if clique.nodes[1:] else ""
            cells = [guide(*path) + clique.name, "", *_progress(clique), str(clique.minimum_pods)]
            yield Row(cells, (where, ""), stem(*path))


def trees(sets: Sequence[SetRow], *, namespaces: bool) -> Iterator[str]:
    header = "NAME", "STATE", "PROGRESS", "BOUND", "READY", "MIN"
    rows: list[Row] = []
    notes: list[str] = []
    for each in sets:
        name = f"{each.namespace}/{each.name}" if namespaces else each.name
        rows += _branches(each, name)
        for title, words in _notes(each):
            notes += titled(title, f"{name}: {words}")
    plain: list[Sequence[str | Cell]] = [(*header, "PLACEMENT", "REASON")]
    plain += ((*row.cells, "; ".join(row.remarks[:-1]), row.remarks[-1]) for row in rows)
    if fits(plain):
        yield from table(plain)
    else:
        rows.insert(0, Row(header, ["PLACEMENT / REASON"]))
        yield from fitted(rows, optional=header.index("PROGRESS"))
    if notes:
        yield from ["", *notes]


def suspects(nodes: Sequence[Suspect]) -> Iterator[str]:
    yield from [""] if nodes else ()
    for node, until in nodes:
        words = f"Three or more gangs have failed first on the node {node}, so all take it last"
        yield from titled("Suspect", f"{words} until {until:%Y-%m-%d %H:%M} UTC.", "yellow")


def _notes(row: SetRow) -> Iterator[tuple[str, str]]:
    if row.warning:
        yield "Warning", row.warning
    for each in row.compute_domains:
        counts = f"{each.scheduled_nodes} scheduled, {each.joined_nodes} joined"
        needs = f"needs {each.required_nodes} nodes" if each.blocking else "needs no quorum"
        mode = f" Mode: {each.mode} ({each.mode_source})." if each.mode else ""
        counts += f", {each.ready_nodes} ready"
        yield "Domain", f"ComputeDomain {each.name} {needs}: {counts}.{mode}"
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
    yield from _failures(report.failures)
