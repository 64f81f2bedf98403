"""Stage 5, Group: puts the pods that have yet to be released into groups that start together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gangop.api.status import Details, Reason
from gangop.planning.children.stage import Children
from gangop.planning.grouping import batches, quorum
from gangop.planning.model import compute_domains
from gangop.planning.model.admission_groups import AdmissionGroup, PodBatch
from gangop.planning.model.results import StageResult
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Workload


@dataclass(frozen=True, kw_only=True)
class Grouping(StageResult):
    groups: Sequence[AdmissionGroup]
    """In order of precedence: older sets first, and a base gang before its scaled gangs."""
    batches: Sequence[PodBatch]
    unsatisfiable: Mapping[str, Wait]
    """The ComputeDomains that can never be filled, by their claim template."""


def group(snapshot: Snapshot, workloads: Sequence[Workload], children: Children) -> Grouping:
    leaving = {pod.uid for each in workloads for gang in each.gangs for pod in gang.to_delete}
    leaving |= {pod.uid for each in workloads for pod in each.leftover_pods} | snapshot.abandoned
    active = (gang for each in workloads if not each.frozen for gang in each.gangs)
    blocking: dict[str, compute_domains.Mode] = {}
    for owner, name in ((gang.owner, name) for gang in active for name in gang.claim_templates):
        domain = snapshot.domains.get(name)
        if name not in blocking and compute_domains.is_quorum(domain, owner, snapshot.config):
            blocking[name] = compute_domains.mode(owner, snapshot.config, domain)
    found = quorum.fill(snapshot, batches.pending(workloads, children), blocking, leaving)
    for each in found.groups:
        deferral = each.batches[0].deferral
        unfillable = deferral is not None and deferral.reason == Reason.COMPUTE_DOMAIN_UNSATISFIABLE
        each.hopeless = snapshot.has_quota and unfillable
        if snapshot.refusals and not (each.has_all_pods or each.hopeless):
            each.refusal = _refusal(each, snapshot)
    return Grouping(groups=found.groups, batches=found.batches, unsatisfiable=found.unsatisfiable)


def _refusal(group: AdmissionGroup, snapshot: Snapshot) -> Wait | None:
    if (refusal := snapshot.refusals.get(group.key)) is None:
        return None
    words = "Only surplus pods are missing. gangop will try again."
    if group.all_or_nothing:
        needed = sum(len(batch.slots) for batch in group.batches)
        whose = "The ComputeDomain's quorum" if group.quorum else "The gang"
        pods = "1 more pod" if needed == 1 else f"{needed} pods at once, so none of them is kept"
        words = f"{whose} needs {pods}. Remove the cause, and gangop will try again."
    if group.quorum:
        words += compute_domains.mode(group.batches[0].gang.owner, snapshot.config).caveat
    details = Details(component_message=refusal.answer)
    return Wait(Reason.POD_CREATION_FAILED, f"{refusal.message} {words}", details)
