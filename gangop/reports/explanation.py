"""Follows each wait of a set from its symptom to its cause, and on to the remedies."""

import re
from collections.abc import Iterable, Iterator, Sequence

from gangop.api.podgang import Halt
from gangop.api.schema import Model
from gangop.api.status import Reason
from gangop.planning.model import compute_domains
from gangop.reports import failures, liveness, objects, outlook, reasons, rollout_causes
from gangop.reports.failures import PastFailure
from gangop.reports.findings import Case, Findings, Rank, Remedy, advice, look
from gangop.reports.outlook import Step
from gangop.reports.scene import Gang, Scene
from gangop.reports.words import counted, listed

MOST_CHAINS = 5
OPERATOR_DOWN, OPERATOR_BEHIND = "OperatorNotRunning", "OperatorBehind"
_ORDER = {reason.value: position for position, reason in enumerate(Reason)}
# Reasons of a set that are only symptoms. Their cause is the wait of one of its gangs.
_EFFECTS = Reason.ROLLOUT_STALLED, Reason.ROLLING_UPDATE, Reason.SCALE_IN_DEFERRED
# The other way round: the set has the cause, and its gangs only repeat it.
_SET_WIDE = Reason.INVALID_SPEC, Reason.NAME_CONFLICT, Reason.WRITE_FAILED, Reason.DEADLINE_EXCEEDED
# A gang that is stopped has the reason of the one that failed.
_FAILURES = Reason.RESTARTS_EXHAUSTED, Reason.FAILED_BY_RULE


class Link(Model):
    kind: str
    names: list[str]
    """All that wait alike. The message is that of the first."""
    reason: str
    meaning: str
    message: str


class Chain(Model):
    links: list[Link]
    """From the symptom down. Each waits because of the next."""
    causes: list[str]
    remedies: list[Remedy]
    next: list[Step]
    """What gangop will do by itself."""


class Explanation(Model):
    name: str
    namespace: str
    waiting: bool
    summary: str
    chains: list[Chain]
    failures: list[PastFailure]
    """The latest few. Between two crashes, a gang looks as if it were only starting."""
    notes: list[str]


def explain(scene: Scene) -> Explanation:
    status, notes = scene.status, list[str]()
    groups = _alike(scene)
    chains = [_of_gangs(scene, group) for group in groups[:MOST_CHAINS]]
    if rest := [path[-1].name for group in groups[MOST_CHAINS:] for path in group]:
        everything = Case(scene).gangop("status")
        notes.append(f"Also waiting: {listed(rest)}. `{everything}` has their reasons.")
    for link in _of_set(scene):
        own = _chain([link], Case(scene))
        if chains and _explains(own, chains[0]):
            chains[0] = _joined(own, chains[0])
        else:
            others = (chain for chain in chains if chain.links[-1].reason != link.reason)
            chains = sorted([own, *others], key=lambda c: _ORDER.get(c.links[0].reason, 0))
    waiting = any(chain.links[0].reason != Reason.COMPLETED for chain in chains)
    if not scene.is_current or (waiting and liveness.lapse(scene)):
        notes += (
            ["The other waits are as the operator last saw them, and may be over."]
            if chains
            else []
        )
        chains, waiting = [_of_operator(scene), *chains], True
    elif warning := liveness.warning(scene):
        notes.append(warning)
    if not waiting and not scene.spec.get("replicas"):
        scale = Case(scene).kubectl("scale", f"pcs/{scene.name}", "--replicas=1")
        notes.append(f"It is idle, as spec.replicas is 0. To start it: {scale}")
    notes += rollout_causes.pin(Case(scene), [r for chain in chains for r in chain.remedies])
    assumed = (each for each in status.compute_domains or () if each.mode_source == "Assumed")
    # The other waits that a quorum causes say this in their own message.
    short = any(chain.links[-1].reason == Reason.INSUFFICIENT_CAPACITY for chain in chains)
    if short and any(each.blocking for each in assumed):
        notes.append(compute_domains.Mode(True, "Assumed").advice)
    if status.reason and "Pod" not in scene.objects:
        notes.append("You may not list pods here, so none is named.")
    if "PodGang" not in scene.objects:
        notes.append("You may not list PodGangs, so this has only what the set says.")
    pods = f"{status.ready_pods} of {counted(status.pods, 'pod')} ready"
    gangs = f"{status.running_gangs} of {counted(status.gangs, 'gang')} running"
    return Explanation(
        name=scene.name,
        namespace=scene.namespace,
        waiting=waiting,
        summary=f"{pods}, {gangs}" if status.observed_generation else "no status",
        chains=chains,
        failures=failures.latest(scene),
        notes=notes,
    )


def _link(kind: str, names: Iterable[str], reason: str, message: str) -> Link:
    meaning, unique = reasons.entry(reason).meaning, list(dict.fromkeys(names))
    return Link(kind=kind, names=unique, reason=reason, meaning=meaning, message=message)


def _of_set(scene: Scene) -> Iterator[Link]:
    """The set's own waits. One that it repeats from a gang is explained with that gang."""
    status, updated = scene.status, scene.condition("Updated")
    waits = {status.reason: status.message or ""} if status.reason else {}
    if updated and updated.reason in _ORDER:
        waits.setdefault(updated.reason, updated.message)
    of_gangs = {gang.name: gang.status.reason for gang in scene.gangs if gang.status.reason}
    for reason, message in waits.items():
        # The gang that the set names may have gone on to another reason since.
        named = reason == status.reason and Case(scene).details.pod_gang in of_gangs
        if not named and (reason in _SET_WIDE or reason not in of_gangs.values()):
            yield _link("PodCliqueSet", [scene.name], reason, message)


def _alike(scene: Scene) -> list[list[list[Gang]]]:
    """Paths from a waiting gang to the one at fault, grouped by what is wrong with that."""
    by_name = {gang.name: gang for gang in scene.gangs}
    short = [
        gang
        for gang in scene.gangs
        if gang.status.reason not in (None, Reason.WAITING_FOR_COMPUTE_DOMAIN)
        if gang.compute_domains and gang.status.scheduled_pods < gang.status.pods
    ]
    groups: dict[tuple[str, str], list[list[Gang]]] = {}
    for gang in (each for each in scene.gangs if each.status.reason):
        path = [gang]
        while (culprit := _culprit(path[-1], by_name, short)) and culprit not in path:
            path.append(culprit)
        groups.setdefault(_likeness(scene, path[-1]), []).append(path)
    ordered = (groups[key] for key in sorted(groups, key=lambda key: _ORDER.get(key[0], 0)))
    return sorted(ordered, key=lambda paths: rollout_causes.is_dispensable(scene, paths[0][-1]))


def _likeness(scene: Scene, gang: Gang) -> tuple[str, str]:
    """Equal for gangs that one diagnosis covers."""
    case, reason = Case(scene, gang), gang.status.reason or ""
    troubles = sorted(filter(None, map(objects.trouble, case.pods)))
    facts = [*case.details.to_json().values(), *troubles[:1]]
    if reason in reasons.ABOUT_CAPACITY and not case.details.name:
        # Gangs of other cliques need other nodes, unless they wait together in a ComputeDomain.
        facts += {clique.name: None for clique in gang.spec.cliques}
    # The names of a set's pods and other children differ from one replica to the next.
    return reason, re.sub(rf"\b{re.escape(scene.name)}-\d[-\w.()]*", "", str(facts))


def _culprit(gang: Gang, by_name: dict[str, Gang], short: Sequence[Gang]) -> Gang | None:
    if gang.spec.halt == Halt.STOPPED:
        failed = [each for each in by_name.values() if each.spec.halt == Halt.FAILED]
        failed.sort(key=lambda each: each.spec.set_replica != gang.spec.set_replica)
        if failed and failed[0].status.reason:
            return failed[0]
    if gang.status.reason == Reason.WAITING_FOR_BASE_GANG or gang.spec.halt == Halt.STOPPED:
        base = by_name.get(gang.spec.base_gang or "")
        return base if base and base.status.reason else None
    if gang.status.reason == Reason.WAITING_FOR_COMPUTE_DOMAIN:
        quorums = (each for each in gang.compute_domains if each.blocking)
        unfilled = {each.name for each in quorums if each.scheduled_nodes < each.required_nodes}
        for other in short:
            if any(each.name in unfilled for each in other.compute_domains):
                return other
    return None


def _of_gangs(scene: Scene, paths: Sequence[Sequence[Gang]]) -> Chain:
    longest, links = max(paths, key=len), []
    for depth in range(-len(longest), 0):
        status = longest[depth].status
        level = [longest[depth], *(path[depth] for path in paths if len(path) >= -depth)]
        names = (gang.name for gang in level if gang.status.reason == status.reason)
        link = _link("PodGang", names, status.reason or "", status.message or "")
        if longest[depth].spec.halt == Halt.STOPPED and status.reason in _FAILURES:
            link = link.model_copy(update={"meaning": "was stopped, as another gang has failed"})
        links.append(link)
    return _chain(links, Case(scene, longest[-1]))


def _chain(links: list[Link], case: Case) -> Chain:
    reason = links[-1].reason
    inquiries = [*reasons.entry(reason).inquiries, rollout_causes.undo, _past]
    updated = case.scene.condition("Updated")
    goes_on = updated and updated.reason == Reason.ROLLING_UPDATE
    if goes_on and case.gang and rollout_causes.is_dispensable(case.scene, case.gang):
        inquiries = [rollout_causes.of_dispensable]
    found = [each for inquire in inquiries for each in inquire(case)]
    return _sorted(links, case, found, outlook.of(case, reason))


def _sorted(
    links: list[Link], case: Case, found: Sequence[str | Remedy], steps: list[Step]
) -> Chain:
    causes = [each for each in found if isinstance(each, str)]
    remedies = [each for each in found if isinstance(each, Remedy)]
    if not remedies:
        remedies.append(look("See its events.", case.kubectl("describe", "pcs", case.scene.name)))
    if all(each.rank > Rank.ADVICE for each in remedies):
        remedies.append(advice("Remove the cause that is named above."))
    unique = {(each.text, *each.commands): each for each in remedies}
    remedies = sorted(unique.values(), key=lambda each: each.rank)
    return Chain(links=links, causes=causes, remedies=remedies, next=steps)


def _joined(effect: Chain, cause: Chain) -> Chain:
    is_stalled = effect.links[0].reason == Reason.ROLLOUT_STALLED
    steps = [*effect.next[:1], *cause.next] if is_stalled else cause.next
    return cause.model_copy(update={"links": [*effect.links, *cause.links], "next": steps})


def _explains(effect: Chain, cause: Chain) -> bool:
    """A stall has a cause of its own, unless going back would also end the gang's wait."""
    if effect.links[0].reason != Reason.ROLLOUT_STALLED:
        return effect.links[0].reason in _EFFECTS
    return any(each.commands == effect.remedies[0].commands for each in cause.remedies)


def _past(case: Case) -> Findings:
    """Tells what follows from earlier failures."""
    if case.gang is None or case.gang.spec.halt == Halt.SUSPENDED:
        return
    for past in (case.gang.spec.last_failure, case.gang.spec.setback):
        if past and past.avoid and not case.gang.status.milestones.running:
            those = "that node" if len(past.avoid) == 1 else "those nodes"
            yield f"The gang failed on {listed(past.avoid)}, so gangop tries {those} last."


def _of_operator(scene: Scene) -> Chain:
    led = liveness.is_led(scene)
    link = Link(
        kind="PodCliqueSet",
        names=[scene.name],
        reason=OPERATOR_BEHIND if led else OPERATOR_DOWN,
        meaning="has yet to be seen by the operator" if led else "has no operator acting on it",
        message=liveness.staleness(scene) or "Its status is not being kept up to date.",
    )
    step = Step(text="Nothing happens to the set until an operator acts on it.")
    return _sorted([link], Case(scene), list(liveness.inquire(Case(scene))), [step])
