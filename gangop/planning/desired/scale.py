"""How large each standalone clique and each group is, in each set replica."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from gangop.api import names
from gangop.api.crds import CLIQUE, SCALING_GROUP
from gangop.api.handles import HandleSpec
from gangop.planning.model.members import PodsByClique
from gangop.planning.model.records import StoredGang, StoredScaleTarget
from gangop.planning.model.snapshot import SetSnapshot
from gangop.planning.model.workload import Gang, ScaleTarget
from gangop.planning.spec.parsed_spec import ParsedSpec
from gangop.planning.spec.problems import Problem

# Their names go in one environment variable, which holds 128 KiB.
MOST_PEERS = 500


def extents(pods: PodsByClique) -> dict[tuple[int, str], int]:
    """By set replica and clique, the scale that the live pods alone show."""
    found: dict[tuple[int, str], int] = {}
    for (replica, group_replica, clique), members in pods.items():
        if count := len({index for index, pod in members if pod.live}):
            extent = count if group_replica is None else group_replica + 1
            found[replica, clique] = max(extent, found.get((replica, clique), 0))
    return found


def scale_targets(
    observed: SetSnapshot,
    parsed: ParsedSpec,
    replica: int,
    gangs: Sequence[StoredGang],
    living: Mapping[tuple[int, str], int],
) -> list[ScaleTarget]:
    """The handles as they should be. One that was deleted gets its scale back from what runs."""
    template = parsed.spec.template
    recorded = [clique for gang in gangs for clique in gang.spec.cliques]
    result = []
    for clique in template.standalone_cliques:
        name = names.join(observed.record.name, replica, clique.name)
        stored = observed.cliques.get(name)
        last = next(
            (c.replicas for c in recorded if c.name == clique.name),
            living.get((replica, clique.name)),
        )
        spec = _spec(stored, clique.spec.replicas, clique.spec.minimum, last)
        result.append(ScaleTarget(CLIQUE.name, name, clique.name, spec, stored, {}))
    for group in template.groups:
        name = names.join(observed.record.name, replica, group.name)
        stored = observed.groups.get(name)
        ends = [(c.group_replica or 0) + 1 for c in recorded if c.group == group.name]
        ends += (living[replica, each] for each in group.clique_names if (replica, each) in living)
        last = max(ends, default=0 if gangs else None)
        spec = _spec(stored, group.replicas, group.min_available, last)
        annotations = group.annotations or {}
        result.append(ScaleTarget(SCALING_GROUP.name, name, group.name, spec, stored, annotations))
    return result


def of_surge(new: list[ScaleTarget], core: Sequence[Sequence[ScaleTarget]]) -> list[ScaleTarget]:
    """A new surge replica is as large as any replica that it may stand in for."""
    result = list(new)
    for position, target in enumerate(new):
        if core and target.stored is None:
            largest = max(each[position].spec.replicas for each in core)
            spec = target.spec.model_copy(update={"replicas": largest})
            result[position] = replace(target, spec=spec)
    return result


def _spec(
    stored: StoredScaleTarget | None, template: int, minimum: int, last: int | None
) -> HandleSpec:
    if stored is None:
        replicas = template if last is None or 0 < last < minimum else last
    else:
        replicas = stored.spec.replicas if stored.spec.template_replicas == template else template
    return HandleSpec(replicas=replicas, min_available=minimum, template_replicas=template)


def _pods_per_unit(parsed: ParsedSpec) -> dict[tuple[str, str], int]:
    template = parsed.spec.template
    sizes = {clique.name: clique.spec.replicas for clique in template.cliques}
    return {(CLIQUE.name, clique.name): 1 for clique in template.standalone_cliques} | {
        (SCALING_GROUP.name, group.name): sum(
            max(sizes.get(name, 0), 1) for name in group.clique_names
        )
        for group in template.groups
    }


def _too_many(pods: int, cause: str) -> str:
    return (
        f"{cause} would give the set {pods:,} pods, and the limit is {names.MAX_PODS:,} "
        "(an idle clique counts as one): lower replicas, or split the workload into several sets."
    )


def template_size(parsed: ParsedSpec) -> int:
    """Arithmetic alone, so that a huge set is refused before any of it is built."""
    template, per_unit = parsed.spec.template, _pods_per_unit(parsed)
    per_replica = sum(max(clique.spec.replicas, 1) for clique in template.standalone_cliques) + sum(
        max(group.replicas * per_unit[SCALING_GROUP.name, group.name], 1)
        for group in template.groups
    )
    return parsed.spec.replicas * per_replica


def template_size_problems(parsed: ParsedSpec) -> Iterator[Problem]:
    if (pods := template_size(parsed)) > names.MAX_PODS:
        yield Problem(
            _too_many(pods, "spec.replicas, with the replicas in spec.template,"), "spec.replicas"
        )


def scale_problems(
    parsed: ParsedSpec, replicas_in_view: Iterable[Sequence[ScaleTarget]]
) -> Iterator[Problem]:
    scaled = [target for own in replicas_in_view for target in own]
    per_unit = _pods_per_unit(parsed)
    groups = {group.name: group for group in parsed.spec.template.groups}

    def pods(target: ScaleTarget) -> int:
        return max(target.spec.replicas * per_unit[target.kind, target.member], 1)

    def field(target: ScaleTarget) -> str:
        return f"spec.replicas of the {target.kind} {target.name}"

    if (total := sum(map(pods, scaled))) > names.MAX_PODS:
        yield Problem(_too_many(total, field(max(scaled, key=pods))), "spec.replicas")
    for target in scaled:
        replicas, minimum = target.spec.replicas, target.spec.min_available
        if 0 < replicas < minimum:
            yield Problem(
                f"{field(target)} is {replicas}, below minAvailable {minimum}: "
                f"scale it to at least {minimum}, or to 0 for idle.",
                "spec.replicas",
            )
        hostname = names.join(target.name, max(replicas - 1, 0))
        if target.kind == SCALING_GROUP.name:
            endings = (
                names.join(name, max(parsed.cliques[name].template.spec.replicas - 1, 0))
                for name in groups[target.member].clique_names
            )
            hostname = names.join(hostname, max(endings, key=len))
        if len(hostname) > names.MAX_HOSTNAME:
            yield Problem(
                f"{field(target)} gives the hostname {hostname}, which is longer than "
                f"{names.MAX_HOSTNAME} characters: scale it down, or use shorter names.",
                "spec.replicas",
            )


def gang_size_problems(gangs: Iterable[Gang]) -> Iterator[Problem]:
    for gang in gangs:
        minimum = gang.minimum
        if gang.is_fitted and minimum > names.MAX_FITTED_PODS:
            yield Problem(
                f"The gang {gang.name} has a minimum of {minimum:,} pods, but Fit takes at most "
                f"{names.MAX_FITTED_PODS:,} at once: lower minAvailable, or set spec.admission to "
                "Optimistic.",
                "spec.admission",
            )
        elif minimum > MOST_PEERS and gang.owner.spec.template.preflight:
            yield Problem(
                f"The gang {gang.name} has a minimum of {minimum:,} pods, but "
                f"spec.template.preflight takes at most {MOST_PEERS:,}: lower minAvailable, "
                "or remove it.",
                "spec.template.preflight",
            )
        elif minimum > names.MAX_FITTED_PODS and gang.owner.spec.restarts_whole:
            yield Problem(
                f"The gang {gang.name} has a minimum of {minimum:,} pods, but RestartGang keeps "
                f"track of at most {names.MAX_FITTED_PODS:,}: lower minAvailable, or set "
                "spec.template.recovery.onMemberLoss to ReplacePod.",
                "spec.template.recovery.onMemberLoss",
            )
