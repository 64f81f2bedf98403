"""Which of a clique's pods count as members, and which must go."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from gangop.planning.blueprint import CliqueBlueprint
from gangop.planning.records import ComputeDomain, Pod
from gangop.planning.slots import usefulness

LONGEST_REPLACEMENT_DELAY_SECONDS = 120

CliqueKey = tuple[int, int | None, str]
PodsByClique = Mapping[CliqueKey, list[tuple[int, Pod]]]


def by_clique(pods: Iterable[Pod]) -> PodsByClique:
    """Groups by labels. A name is never parsed."""
    grouped: dict[CliqueKey, list[tuple[int, Pod]]] = {}
    for pod in pods:
        if slot := pod.slot:
            key = slot.replica, slot.group_replica, slot.clique
            grouped.setdefault(key, []).append((slot.pod_index, pod))
    return grouped


def one_per_slot(pods: Iterable[tuple[int, Pod]]) -> dict[int, Pod]:
    def merit(pod: Pod) -> tuple[object, ...]:
        return usefulness(pod, ""), -pod.created.timestamp(), pod.name

    members: dict[int, Pod] = {}
    for index, pod in pods:
        if pod.live and (index not in members or merit(pod) > merit(members[index])):
            members[index] = pod
    return members


def superseded(
    pod: Pod, blueprint: CliqueBlueprint, rolling: bool, domains: Mapping[str, ComputeDomain]
) -> bool:
    """Whether a pod that serves no one yet would be better made again."""
    if pod.revision != blueprint.revision and (pod.gated or (rolling and not pod.ready)):
        return True
    if pod.phase != "Pending" or not pod.domain_uids:
        return False
    # Its claims name the UID of a domain that has been replaced, so it could never start.
    current = {domains[name].uid for name in pod.claim_templates if name in domains}
    return bool(pod.domain_uids - current and current - pod.domain_uids)


def replace_at(finished: Pod, replacements: int) -> datetime:
    """Counted from the pod's creation, so that only a slot whose pods die young has to wait."""
    seconds = 0 if replacements <= 1 else 2 ** min(replacements - 1, 10)
    return finished.created + timedelta(seconds=min(seconds, LONGEST_REPLACEMENT_DELAY_SECONDS))
