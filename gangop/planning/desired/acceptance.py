"""Chooses the spec that a set runs under: the written one, or else the last that was accepted.

Scales, `suspend` and a pause are followed under either, each as far as it is valid. A set with no
usable spec at all is frozen.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from gangop.api.status import Reason
from gangop.planning.desired import adoption
from gangop.planning.desired.divisibility import NeedsWholeSetError
from gangop.planning.desired.workloads import Effects, build_workload
from gangop.planning.model.actions import WRITES_PER_PASS, subject
from gangop.planning.model.records import AcceptedSpec, StoredScaleTarget, last_accepted
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import SetSnapshot, Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Workload
from gangop.planning.rollout.history import History
from gangop.planning.spec.parsed_spec import assemble

MOST_SUSPECTS = 4  # Each costs a build of the set.
_FROZEN = "No earlier spec is stored that the set could go on under, so lost pods are not replaced."

Candidate = tuple[SetSnapshot, str]
"""The set as it could go on, and words that say how that differs from what is written."""


def decide(
    snapshot: Snapshot, observed: SetSnapshot, clock: Clock, effects: Effects
) -> Workload | None:
    """Returns None during an adoption, and during the dry run of a changed template."""
    adoptions = list(islice(adoption.writes(snapshot, observed), WRITES_PER_PASS))
    effects.writes += adoptions
    if adoptions and not observed.write_failure:
        return None  # A set that lacks some of its objects would misjudge the rest.
    workload = _under_usable_spec(snapshot, observed, clock, effects)
    problem = workload and workload.problem
    if adoptions and workload and problem and problem.reason == Reason.NAME_CONFLICT:
        # It goes on wherever they are not in its way, and says why it cannot adopt them.
        return replace(workload, problem=observed.write_failure)
    return workload


def _under_usable_spec(
    snapshot: Snapshot, observed: SetSnapshot, clock: Clock, effects: Effects
) -> Workload | None:
    written = build_workload(snapshot, observed, clock, effects)
    if not (written and written.frozen and (refusal := written.problem)):
        return written
    if observed.window:
        raise NeedsWholeSetError
    if refusal.reason == Reason.NAME_CONFLICT:  # A damaged PodGang is no fault of the spec.
        return written
    for candidate, words in _candidates(observed):
        own = Effects(keys=effects.keys)
        workload = build_workload(snapshot, candidate, clock, own)
        planned = set(map(subject, effects.writes))
        effects.writes += (write for write in own.writes if subject(write) not in planned)
        if workload is None:
            return None
        if not workload.frozen:
            problem = _adding(refusal, words, workload.problem and workload.problem.message)
            return replace(workload, problem=problem, fallback=None if workload.problem else words)
    return replace(written, problem=_adding(refusal, _FROZEN if observed.pods else None))


def _adding(refusal: Wait, *words: str | None) -> Wait:
    return refusal._replace(message=" ".join([refusal.message, *filter(None, words)]))


def _candidates(observed: SetSnapshot) -> Iterator[Candidate]:
    """From the closest to what is written to the furthest."""
    rescaled = list(_earlier_scales(observed))
    if not observed.record.problems:
        yield from rescaled
    accepted = last_accepted(observed.revisions.values())
    if accepted is None or not History(observed, accepted.parsed).is_stored:
        return
    asked, last = observed.record.controls.replicas, accepted.parsed.spec.replicas
    for replicas in dict.fromkeys([last if asked is None else asked, last]):
        words = (
            f"The set goes on under its last accepted spec, with the revision {accepted.revision}"
        )
        words += "." if replicas == asked else f" and spec.replicas of {replicas}."
        for each, more in (observed, ""), *rescaled:
            yield _under(each, accepted, replicas), f"{words} {more}".strip()


def _under(observed: SetSnapshot, accepted: AcceptedSpec, replicas: int) -> SetSnapshot:
    controls, spec = observed.record.controls, accepted.parsed.spec
    # A pause ends only with an accepted spec, as it may hold back the very revision at hand.
    paused = {"paused": True} if controls.paused else {}
    changes = {"replicas": replicas, "suspend": controls.suspend or None}
    strategy = spec.update_strategy.model_copy(update=paused)
    spec = spec.model_copy(update=changes | {"update_strategy": strategy})
    parsed = assemble(spec, accepted.parsed.cliques)
    return replace(observed, record=observed.record.under(accepted._replace(parsed=parsed)))


def _earlier_scales(observed: SetSnapshot) -> Iterator[Candidate]:
    """The set with one child's new scale passed over, the steepest first, and then with all."""
    targets = (*observed.cliques.values(), *observed.groups.values())
    changed = [(target, last) for target in targets if (last := _scale_before(target)) is not None]
    changed.sort(key=lambda each: (each[1] - each[0].spec.replicas, each[0].name))
    choices = [[each] for each in changed[:MOST_SUSPECTS]]
    for chosen in [*choices, changed] if len(changed) > 1 else choices:
        cliques, groups = (_at(chosen, each) for each in (observed.cliques, observed.groups))
        words = f"{chosen[0][0].name} goes on at its last accepted scale of {chosen[0][1]}"
        words += f", and {len(chosen) - 1} more at theirs." if len(chosen) > 1 else "."
        yield replace(observed, cliques=cliques, groups=groups), words


def _scale_before(target: StoredScaleTarget) -> int | None:
    """Its last accepted scale, if the present one is new and could be at fault."""
    last: int | None = target.status.get("acceptedReplicas")
    asked = target.spec.replicas
    is_suspect = last is not None and (asked > last or 0 < asked < target.spec.min_available)
    return last if is_suspect else None


def _at(
    chosen: Sequence[tuple[StoredScaleTarget, int]], targets: Mapping[str, StoredScaleTarget]
) -> dict[str, StoredScaleTarget]:
    """The planner sees the earlier scale as the stored one, and so leaves the user's in place."""
    result = dict(targets)
    for target, last in chosen:
        if targets.get(target.name) is target:
            spec = target.spec.model_copy(update={"replicas": last})
            result[target.name] = replace(target, spec=spec)
    return result
