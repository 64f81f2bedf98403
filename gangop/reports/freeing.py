"""The least that would free enough capacity for a gang."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gangop.api.schema import Json
from gangop.placement.nodes import CORDON, DRAINS
from gangop.placement.selectors import Taint
from gangop.reports import objects, rehearsals, stopping
from gangop.reports.census import NodeFit
from gangop.reports.findings import Case, Rank, Remedy, fix
from gangop.reports.objects import workload_of
from gangop.reports.scene import Changes
from gangop.reports.words import listed

# Each costs a run of the planner.
MOST_TRIALS = 5


class Steps(NamedTuple):
    opened: tuple[NodeFit, ...] = ()
    """Nodes to uncordon and untaint."""
    stopped: tuple[Json, ...] = ()
    """All the pods of the workloads that are to be stopped."""


Shortage = tuple[Sequence[NodeFit], int]
"""A domain's nodes, and for how many more pods it needs capacity."""


def remedy(
    case: Case,
    shortages: Sequence[Shortage],
    everywhere: Sequence[NodeFit],
    *,
    exact: bool,
    moves: Sequence[Shortage] = (),
) -> Remedy | None:
    """The first steps that the planner finds enough. Without it, only an `exact` count will do.

    `moves` are other domains, to which gangop might move the pods along with their peers.
    """
    counted = _for_all(case, shortages, 1)
    elsewhere = [_for_all(case, [each], 1) for each in curable(case, moves)[:1]]
    tried: list[Steps] = []
    for steps in filter(any, [counted, *elsewhere, *_others(case, shortages, everywhere)]):
        if steps in tried or len(tried) == MOST_TRIALS:
            continue
        tried.append(steps)
        verdict = rehearsals.cures(case, _changes(case, steps))
        if verdict:
            whom = case.gang.name if case.gang else "it"
            how = " to restart in another domain" if steps in elsewhere else ""
            return _worded(case, steps, f"That frees enough capacity for {whom}{how}.")
        if verdict is None:
            return _worded(case, steps, rehearsals.UNTRIED) if exact and steps == counted else None
    return None


def _others(
    case: Case, shortages: Sequence[Shortage], everywhere: Sequence[NodeFit]
) -> Iterator[Steps]:
    """The count may be too low: it leaves out devices, other scopes and gangs that are ahead."""
    cordoned = (fit for fit in everywhere if fit.untolerated == (CORDON,) and fit.if_open)
    yield Steps(tuple(cordoned))
    yield _for_all(case, shortages, 2)
    nodes = {fit.node.name for fit in everywhere if fit.capacity}
    claimers = (
        pods
        for pods in stopping.stoppable(case).values()
        if any(objects.node_of(p) in nodes and p["spec"].get("resourceClaims") for p in pods)
    )
    yield from (Steps(stopped=tuple(pods)) for pods in sorted(claimers, key=stopping.harm))


def _for_all(case: Case, shortages: Sequence[Shortage], times: int) -> Steps:
    workloads = stopping.stoppable(case)
    parts = [_least(workloads, fits, lacking * times) for fits, lacking in shortages]
    if not all(map(any, parts)):
        return Steps()
    opened = {fit.node.name: fit for each in parts for fit in each.opened}
    stopped = {objects.uid_of(pod): pod for each in parts for pod in each.stopped}
    return Steps(tuple(opened.values()), tuple(stopped.values()))


def curable(case: Case, shortages: Iterable[Shortage]) -> list[Shortage]:
    """Those that some steps would end, with the least harmful first."""
    workloads = stopping.stoppable(case)
    found = [(steps, each) for each in shortages if any(steps := _least(workloads, *each))]
    return [each for _, each in sorted(found, key=lambda pair: stopping.harm(pair[0].stopped))]


def is_condition(taint: Taint) -> bool:
    """Removing such a taint is no remedy: the node is unhealthy, or an autoscaler removes it."""
    return taint != CORDON and (taint.key.startswith("node.kubernetes.io/") or taint.key in DRAINS)


def _least(workloads: Mapping[str, Sequence[Json]], fits: Sequence[NodeFit], lacking: int) -> Steps:
    """The least harmful steps that make room for so many pods, or no steps if none would."""
    usable = [fit for fit in fits if not any(map(is_condition, fit.untolerated))]
    closed = [fit for fit in usable if fit.untolerated and fit.if_open]
    opened: dict[str, NodeFit] = {}
    for fit in sorted(closed, key=lambda fit: fit.untolerated != (CORDON,)):
        if lacking > 0:
            opened[fit.node.name], lacking = fit, lacking - (fit.if_open - fit.capacity)
    if lacking <= 0:
        return Steps(tuple(opened.values()))
    users = {fit.node.name: set(map(workload_of, fit.occupants)) for fit in usable}
    used = [fit for fit in usable if fit.occupants and users[fit.node.name] <= workloads.keys()]
    harms = {name: stopping.harm(workloads[name]) for f in used for name in users[f.node.name]}

    def harm(fit: NodeFit) -> tuple[object, ...]:
        ranks, sizes = zip(*(harms[name] for name in users[fit.node.name]), strict=True)
        return max(ranks), len(fit.untolerated), sum(sizes), sorted(users[fit.node.name])

    gains = {fit.node.name: fit.if_empty - fit.if_open for fit in used}
    stopped, found = set[str](), 0
    for fit in sorted(used, key=harm):
        if found < lacking:
            stopped, found = stopped | users[fit.node.name], found + gains[fit.node.name]
            opened |= {fit.node.name: fit} if fit.untolerated else {}
    if found < lacking:
        return Steps()
    # A workload leaves all its nodes, so a later choice can make an earlier one needless.
    freed = {f.node.name for f in used if not f.untolerated or f.node.name in opened}
    freed = {node for node in freed if users[node] <= stopped}
    spare = sum(gains[node] for node in freed) - lacking
    for name in sorted(stopped, key=lambda name: (harms[name], name), reverse=True):
        own = {node for node in freed if name in users[node]}
        if (loss := sum(gains[node] for node in own)) <= spare:
            stopped, freed, spare = stopped - {name}, freed - own, spare - loss
    needed = (fit for name, fit in opened.items() if fit.if_open or name in freed)
    return Steps(tuple(needed), tuple(pod for name in sorted(stopped) for pod in workloads[name]))


def _changes(case: Case, steps: Steps) -> Changes:
    changes = dict(rehearsals.without(steps.stopped))
    for pod in steps.stopped:
        kind, name = objects.owner_of(pod)
        if kind == "PodCliqueSet":
            changes[kind, pod["metadata"]["namespace"], name] = None
    for fit in steps.opened:
        spec = (case.scene.get("Node", fit.node.name) or {}).get("spec", {})
        lifted = {(each.key, each.effect) for each in fit.untolerated}
        taints = [t for t in spec.get("taints", ()) if (t["key"], t["effect"]) not in lifted]
        changes["Node", "", fit.node.name] = {"unschedulable": False, "taints": taints}
    return changes


def _worded(case: Case, steps: Steps, outcome: str) -> Remedy:
    cordoned = [fit.node.name for fit in steps.opened if CORDON in fit.untolerated]
    tainted = [(f.node.name, t) for f in steps.opened for t in f.untolerated if t != CORDON]
    commands = [case.kubectl("uncordon", *cordoned, namespace="")] if cordoned else []
    for name, taint in tainted:
        removal = f"{taint.key}:{taint.effect}-"
        commands.append(case.kubectl("taint", "node", name, removal, namespace=""))
    commands += dict.fromkeys(stopping.command(case, pod) for pod in steps.stopped)
    targets = {
        "uncordon": cordoned,
        "untaint": [name for name, _ in tainted],
        "stop": [workload_of(pod) for pod in steps.stopped if not stopping.is_bare(pod)],
        "delete": [workload_of(pod) for pod in steps.stopped if stopping.is_bare(pod)],
    }
    text = ", and ".join(f"{verb} {listed(whom)}" for verb, whom in targets.items() if whom)
    they = "it is" if len(steps.opened) == 1 else "they are"
    care = "if that work can wait" if steps.stopped else f"if {they} fit for use"
    sentences = f"{text[0].upper()}{text[1:]}, {care}.", *stopping.cost(steps.stopped), outcome
    rank = Rank.AT_OTHERS_COST if steps.stopped else Rank.CURE
    return fix(" ".join(sentences), *commands, rank=rank)
