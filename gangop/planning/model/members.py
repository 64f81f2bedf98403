"""Which of a clique's pods count as members, and which must go."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from gangop.api.podgang import GangClique, PodGangSpec
from gangop.backoff import Backoff
from gangop.planning.model.pod_slots import usefulness
from gangop.planning.model.records import CliqueSet, ComputeDomain, Pod

# A slot's first replacement does not wait, so the first wait is the second step, of 2 s.
REPLACEMENT_BACKOFF = Backoff(1, 120)

CliqueKey = tuple[int, int | None, str]
PodsByClique = Mapping[CliqueKey, list[tuple[int, Pod]]]


def by_clique(pods: Iterable[Pod], owner: CliqueSet) -> PodsByClique:
    """Groups pods, each with its slot index, by their labels. A pod's name is never parsed.

    The kubelet calls a pod unready once a container has finished. In a run, that is no fault.
    """
    grouped: dict[CliqueKey, list[tuple[int, Pod]]] = {}
    is_run = owner.parsed is not None and owner.spec.completion is not None
    for pod in pods:
        if slot := pod.slot:
            key = slot.replica, slot.group_replica, slot.clique
            judged = replace(pod, ready=True) if is_run and pod.is_finishing and pod.live else pod
            grouped.setdefault(key, []).append((slot.pod_index, judged))
    return grouped


def one_per_slot(pods: Iterable[tuple[int, Pod]]) -> dict[int, Pod]:
    def merit(pod: Pod) -> tuple[object, ...]:
        return usefulness(pod, ""), -pod.created.timestamp(), pod.name

    members: dict[int, Pod] = {}
    for index, pod in pods:
        is_working = pod.live and not pod.has_crashed
        if is_working and (index not in members or merit(pod) > merit(members[index])):
            members[index] = pod
    return members


def eligible(
    gang: PodGangSpec, clique: GangClique | None, pods: Iterable[tuple[int, Pod]]
) -> list[tuple[int, Pod]]:
    """The pods that may be members: those of this attempt that the gang has not given up."""
    given_up = {each.pod for each in ((clique and clique.handovers) or {}).values()}
    given_up.update((gang.setback and gang.setback.pods) or ())
    current = (each for each in pods if each[1].attempt >= gang.attempt)
    return [] if gang.halt else [(index, pod) for index, pod in current if pod.uid not in given_up]


def superseded(pod: Pod, revisions: Container[str], domains: Mapping[str, ComputeDomain]) -> bool:
    """Whether a pod that serves no one yet would be better made again."""
    if pod.gated and pod.revision not in revisions:
        return True
    if pod.phase != "Pending" or not pod.domain_uids:
        return False
    # Its claims name the UID of a domain that has been replaced, so it could never start.
    current = {domains[name].uid for name in pod.claim_templates if name in domains}
    return bool(pod.domain_uids - current and current - pod.domain_uids)


def in_backoff(
    lost: Iterable[tuple[int, Pod]], replacements: Mapping[str, int], now: datetime
) -> dict[int, tuple[Pod, datetime]]:
    """The slots whose next pod has to wait, each with the pod at fault and the end of the wait."""
    found: dict[int, tuple[Pod, datetime]] = {}
    for index, pod in lost:
        # A deleted pod is replaced at once, unless a finalizer keeps it: then many could pile up.
        if bool(pod.finalizers) if pod.deleting else pod.has_ended:
            count = replacements.get(str(index), 0)
            # The backoff counts from creation, so only a slot whose pods fail quickly has to wait.
            moment = pod.created + (REPLACEMENT_BACKOFF.after(count) if count > 1 else timedelta())
            latest = found[index][1] if index in found else now
            if moment > latest and str(index) in replacements:
                found[index] = pod, moment
    return found
