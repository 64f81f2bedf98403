"""Which nodes are suspect, going by the failures of all gangs.

A node is suspect while three gangs have failed first on it within a day. The failures of a gang,
or of a program, that has also failed on another node do not count.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from gangop.planning.model.owned import digest
from gangop.planning.model.records import StoredGang

GANGS = 3
MEMORY = timedelta(hours=24)
MOST_REMEMBERED = 1000
# If more nodes than both of these would be suspect, the fault is unlikely to be theirs.
MOST_NODES, MOST_SHARE = 2, 0.1
_CLOCK_SKEW = timedelta(minutes=5)


class Evidence(NamedTuple):
    """That a gang failed first on a node. It has only hashes of the gang, as anyone may read it."""

    at: datetime
    node: str
    gang: str
    program: str
    """Equal for the gangs of one namespace that have the same pod templates."""


class Suspect(NamedTuple):
    node: str
    until: datetime
    """When it is cleared, unless more gangs fail on it."""


def evidence_of(gang: StoredGang) -> Iterator[Evidence]:
    spec = gang.spec
    for failure in spec.failures:
        if failure.node and not (failure.disruption or failure.node_cleared) and failure.at.tzinfo:
            program = digest([gang.namespace, sorted({c.revision or "" for c in spec.cliques})])
            # A container that restarts where it is never shows whether it would fail elsewhere.
            stays = failure.action == "Replace" and failure.node not in (failure.avoid or ())
            who = program if stays else gang.uid
            yield Evidence(failure.at, failure.node, digest([who]), program)


def remembered(evidence: Iterable[Evidence], now: datetime) -> list[Evidence]:
    """What is worth keeping, newest first. Of two about one failure, the first is kept.

    Two nodes and three gangs on each say all about a program, so its crash loop crowds nothing out.
    """
    latest: dict[tuple[str, str], Evidence] = {}
    for each in evidence:
        known = latest.get((each.node, each.gang))
        if now - MEMORY < each.at <= now + _CLOCK_SKEW and not (known and known.at >= each.at):
            latest[each.node, each.gang] = each
    kept, programs = [], dict[str, dict[str, int]]()
    for each in sorted(latest.values(), reverse=True):
        gangs = programs.setdefault(each.program, {})
        if gangs.get(each.node, 0) < GANGS and (each.node in gangs or len(gangs) < 2):
            gangs[each.node] = gangs.get(each.node, 0) + 1
            kept.append(each)
    return kept[:MOST_REMEMBERED]


def suspects(
    evidence: Iterable[Evidence], was_there: Callable[[str, datetime], bool], nodes: int
) -> list[Suspect]:
    """`evidence` is as remembered. `was_there` tells if a node of today existed at that time."""
    evidence, places = list(evidence), dict[str, set[str]]()
    for each in evidence:
        for who in (each.gang, each.program):
            places.setdefault(who, set()).add(each.node)
    times: dict[str, list[datetime]] = {}
    for each in evidence:
        stays = len(places[each.gang]) == len(places[each.program]) == 1
        if stays and was_there(each.node, each.at):
            times.setdefault(each.node, []).append(each.at)
    found = _with_enough(times)
    return found if len(found) <= max(MOST_NODES, MOST_SHARE * nodes) else []


def _with_enough(times: Mapping[str, list[datetime]]) -> list[Suspect]:
    enough = ((node, own) for node, own in sorted(times.items()) if len(own) >= GANGS)
    return [Suspect(node, own[GANGS - 1] + MEMORY) for node, own in enough]
