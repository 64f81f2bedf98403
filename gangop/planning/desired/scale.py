"""How large each standalone clique and each group is, in each set replica."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from gangop.api import names
from gangop.api.crds import CLIQUE, SCALING_GROUP
from gangop.api.scale_targets import ScaleSpec
from gangop.planning.desired.survivors import Survivors
from gangop.planning.model.indices import Indices
from gangop.planning.model.members import PodsByClique
from gangop.planning.model.records import StoredGang, StoredScaleTarget
from gangop.planning.model.snapshot import SetSnapshot
from gangop.planning.model.workload import Gang, ScaleTarget
from gangop.planning.spec.parsed_spec import ParsedSpec
from gangop.planning.spec.problems import Problem

# A preflight gets all its peers' names in one environment variable, which holds 128 KiB.
MOST_PEERS = 500
# Each takes over 150 bytes of its PodGang, and an object holds about 1.5 MB.
MOST_GANG_CLIQUES = 10_000


def extents(pods: PodsByClique) -> dict[tuple[int, str], int]:
    """By set replica and standalone clique, the scale that the live pods alone show."""
    found: dict[tuple[int, str], int] = {}
    for (replica, group_replica, clique), members in pods.items():
        if group_replica is None and (count := len({k for k, pod in members if pod.live})):
            found[replica, clique] = count
    return found


def scale_targets(
    observed: SetSnapshot,
    parsed: ParsedSpec,
    replica: int,
    gangs: Sequence[StoredGang],
    living: Mapping[tuple[int, str], int],
    survivors: Survivors,
) -> list[ScaleTarget]:
    """The scale targets as they should be. A deleted one gets its scale back from what runs."""
    template = parsed.spec.template
    recorded = [clique for gang in gangs for clique in gang.spec.cliques]
    result = []
    for clique in template.standalone_cliques:
        name = names.join(observed.record.name, replica, clique.name)
        stored = observed.cliques.get(name)
        sizes = (each.replicas for each in recorded if each.name == clique.name)
        last = next(sizes, living.get((replica, clique.name)))
        spec = _spec(stored, clique.spec.replicas, clique.spec.minimum, last)
        result.append(ScaleTarget(CLIQUE.name, name, clique.name, spec, stored, {}))
    for group in template.groups:
        name = names.join(observed.record.name, replica, group.name)
        stored = observed.groups.get(name)
        last = survivors.count(replica, group.name) or (
            0 if gangs and not _is_added(observed, group.clique_names) else None
        )
        spec = _spec(stored, group.replicas, group.min_available, last)
        known = group.annotations or {}, *survivors.of_group(replica, group.name, spec.replicas)
        result.append(ScaleTarget(SCALING_GROUP.name, name, group.name, spec, stored, *known))
    return result


def _is_added(observed: SetSnapshot, cliques: Sequence[str]) -> bool:
    """Whether a group with no scale target and no replicas is new, and was not simply idle."""
    # The latest revision may be the one that adds it.
    earlier = sorted(observed.revisions.values(), key=lambda each: each.number)[-2:]
    return any(each.cliques and each.cliques.keys().isdisjoint(cliques) for each in earlier)


def of_surge(new: list[ScaleTarget], core: Sequence[Sequence[ScaleTarget]]) -> list[ScaleTarget]:
    """A new surge replica is as large as any replica that it may stand in for."""
    result = list(new)
    for position, target in enumerate(new):
        if core and target.stored is None:
            largest = max(each[position].spec.replicas for each in core)
            spec = target.spec.model_copy(update={"replicas": largest})
            result[position] = replace(target, spec=spec, indices=Indices(largest))
    return result


def _spec(
    stored: StoredScaleTarget | None, template: int, minimum: int, last: int | None
) -> ScaleSpec:
    """A stored scale stays until the template's replicas change, and then follows the template."""
    if stored is None:
        replicas = template if last is None or 0 < last < minimum else last
    else:
        replicas = stored.spec.replicas if stored.spec.template_replicas == template else template
        has_risen = stored.spec.min_available <= replicas < minimum
        if has_risen and not 0 < template < minimum:
            replicas = minimum
    return ScaleSpec(replicas=replicas, min_available=minimum, template_replicas=template)


def _pods_per_unit(parsed: ParsedSpec) -> dict[tuple[str, str], int]:
    template = parsed.spec.template
    sizes = {clique.name: clique.spec.replicas for clique in template.cliques}
    pods = {(CLIQUE.name, clique.name): 1 for clique in template.standalone_cliques}
    for group in template.groups:
        counts = (max(sizes.get(name, 0), 1) for name in group.clique_names)
        pods[SCALING_GROUP.name, group.name] = sum(counts)
    return pods


def _too_many(pods: int, cause: str) -> Problem:
    return Problem(
        f"{cause} would give the set {pods:,} pods, and the limit is {names.MAX_PODS:,} "
        "(an idle clique counts as one): lower replicas, or split the workload into several sets.",
        "spec.replicas",
    )


def template_size(parsed: ParsedSpec) -> int:
    """Counts the set's pods by arithmetic, so that a huge set is refused before it is built."""
    return parsed.spec.replicas * _replica_size(parsed)


def _replica_size(parsed: ParsedSpec) -> int:
    template, per_unit = parsed.spec.template, _pods_per_unit(parsed)
    per_replica = sum(max(clique.spec.replicas, 1) for clique in template.standalone_cliques)
    for group in template.groups:
        per_replica += max(group.replicas * per_unit[SCALING_GROUP.name, group.name], 1)
    return per_replica


def template_size_problems(parsed: ParsedSpec) -> Iterator[Problem]:
    if (pods := template_size(parsed)) > names.MAX_PODS:
        yield _too_many(pods, "spec.replicas, with the replicas in spec.template,")


def scale_problems(
    parsed: ParsedSpec, scales: Iterable[list[ScaleTarget]], others: int = 0
) -> Iterator[Problem]:
    """`others` is the number of further replicas, which have the template's scale."""
    scaled = [target for own in scales for target in own]
    per_unit = _pods_per_unit(parsed)
    groups = {group.name: group for group in parsed.spec.template.groups}

    def pods(target: ScaleTarget) -> int:
        return max(target.spec.replicas * per_unit[target.kind, target.member], 1)

    def field(target: ScaleTarget) -> str:
        return f"spec.replicas of the {target.kind} {target.name}"

    if (total := sum(map(pods, scaled)) + others * _replica_size(parsed)) > names.MAX_PODS:
        yield _too_many(total, field(max(scaled, key=pods)))
    for target in scaled:
        replicas, minimum = target.spec.replicas, target.spec.min_available
        if 0 < replicas < minimum:
            remedy = f"scale it to at least {minimum}, or to 0 for idle."
            message = f"{field(target)} is {replicas}, below minAvailable {minimum}: {remedy}"
            yield Problem(message, "spec.replicas")
        hostname = names.join(target.name, max(replicas - 1, target.indices.last, 0))
        if target.kind == SCALING_GROUP.name:
            cliques = (parsed.cliques[name].template for name in groups[target.member].clique_names)
            endings = (names.join(each.name, max(each.spec.replicas - 1, 0)) for each in cliques)
            hostname = names.join(hostname, max(endings, key=len))
        if len(hostname) > names.MAX_HOSTNAME:
            yield Problem(
                f"{field(target)} gives the hostname {hostname}, which is longer than "
                f"{names.MAX_HOSTNAME} characters: scale it down, or use shorter names.",
                "spec.replicas",
            )


def base_gang_problems(
    parsed: ParsedSpec, scales: Iterable[list[ScaleTarget]]
) -> Iterator[Problem]:
    """Counts by arithmetic, so that a base gang that could never be stored is not built."""
    widths = {group.name: len(group.clique_names) for group in parsed.spec.template.groups}
    for own in scales:
        groups = (each for each in own if each.kind != CLIQUE.name and each.spec.replicas)
        count = sum(each.spec.min_available * widths[each.member] for each in groups)
        if count > MOST_GANG_CLIQUES:
            path = "spec.template.podCliqueScalingGroups"
            yield Problem(
                f"{path} puts {count:,} cliques in a base gang, and a PodGang holds at most "
                f"{MOST_GANG_CLIQUES:,}: lower minAvailable.",
                path,
            )
            return


def unbuilt(
    parsed: ParsedSpec, own: Sequence[ScaleTarget], built: Mapping[str, int] | None
) -> tuple[int, int]:
    """The gangs and pods of a replica beyond the group replicas that are built. None is for all."""
    groups = {group.name: group.clique_names for group in parsed.spec.template.groups}
    gangs = pods = 0
    for target in own:
        scale = target.spec.replicas
        if target.kind == CLIQUE.name:
            pods += scale if built is None else 0
        elif each := sum(parsed.cliques[c].template.spec.replicas for c in groups[target.member]):
            left = scale if built is None else scale - built[target.name]
            gangs += min(left, max(scale - target.spec.min_available, 0))
            pods += left * each
    return gangs + (built is None and pods > 0), pods


def gang_size_problems(gangs: Iterable[Gang]) -> Iterator[Problem]:
    for gang in gangs:
        minimum = gang.minimum
        start = f"The gang {gang.name} has a minimum of {minimum:,} pods, but"
        if gang.is_fitted and minimum > names.MAX_FITTED_PODS:
            yield Problem(
                f"{start} Fit takes at most {names.MAX_FITTED_PODS:,} at once: "
                "lower minAvailable, or set spec.admission to Optimistic.",
                "spec.admission",
            )
        elif minimum > MOST_PEERS and gang.owner.spec.template.preflight:
            path = "spec.template.preflight"
            remedy = "lower minAvailable, or remove it."
            yield Problem(f"{start} {path} takes at most {MOST_PEERS:,}: {remedy}", path)
        elif minimum > names.MAX_FITTED_PODS and any(map(gang.cannot_rejoin, gang.cliques)):
            yield Problem(
                f"{start} RestartGang keeps track of at most {names.MAX_FITTED_PODS:,}: "
                "lower minAvailable, or set spec.template.recovery.onMemberLoss to ReplacePod.",
                "spec.template.recovery.onMemberLoss",
            )
