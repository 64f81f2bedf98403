"""Creates the ComputeDomains that a set asks for, and deletes each only after its pods."""

from collections.abc import Iterator, Sequence

from gangop.api.status import Reason
from gangop.planning.model import compute_domains, handovers, owned
from gangop.planning.model.actions import Create, Delete, Update, Write
from gangop.planning.model.owned import Unclaimable
from gangop.planning.model.records import ComputeDomain, Pod
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Clique, Gang, Parts, Workload

KIND = "ComputeDomain"
MOST_OWNERS = 1000  # This limits the size of a ComputeDomain's ownerReferences.


def writes(
    snapshot: Snapshot, workload: Workload, clock: Clock
) -> Iterator[Write | Wait | Unclaimable]:
    owner, members = workload.record, dict[str, list[tuple[Gang, Clique]]]()
    for gang in workload.gangs:
        for clique in gang.cliques:
            if clique.domain and clique.spec.replicas:
                members.setdefault(clique.domain, []).append((gang, clique))
    wanted = {name for name, own in members.items() if not all(g.spec.halt for g, _ in own)}
    claimants: dict[str, list[Pod]] = {}
    for pod in workload.observed.pods if wanted or workload.observed.domains else ():
        moment = handovers.given_up_at(owner, pod)
        if not pod.finished and not (moment and clock.has_passed(moment)):
            for name in pod.claim_templates:
                claimants.setdefault(name, []).append(pod)
    for name in sorted(wanted):
        yield from _keep(snapshot, workload, name, members[name], claimants.get(name, []))
    for name, domain in workload.observed.domains.items():
        if name not in wanted and name not in claimants and not domain.deleting:
            yield Delete(owner, KIND, domain)


def _keep(
    snapshot: Snapshot, workload: Workload, name: str, members: Parts, pods: Sequence[Pod]
) -> Iterator[Write | Wait | Unclaimable]:
    owner, domain = workload.record, snapshot.get_object(KIND, name)
    count = sum(clique.spec.replicas for _, clique in members)
    size = count if compute_domains.blocks(owner, snapshot.config) else 0
    mode = compute_domains.mode(
        owner, snapshot.config, domain if isinstance(domain, ComputeDomain) else None
    )
    misfits = isinstance(domain, ComputeDomain) and mode.blocks and domain.num_nodes != count
    making = f"gangop is making the ComputeDomain {name}. If this lasts, check NVIDIA's controller."
    wait: Wait | None = Wait(Reason.WAITING_FOR_COMPUTE_DOMAIN, making)
    template = (snapshot.claim_templates or {}).get(name)
    if not isinstance(domain, ComputeDomain):
        meta = owned.metadata(owner, members[0][0].spec.set_replica, name)
        spec = {"numNodes": size, "channel": {"resourceClaimTemplate": {"name": name}}}
        head = {"apiVersion": "resource.nvidia.com/v1beta1", "kind": KIND}
        yield Create(owner, KIND, head | {"metadata": meta, "spec": spec})
    elif domain.owner != owner.uid:
        wait = owned.in_the_way(KIND, domain)
    elif domain.deleting:
        pass
    elif domain.num_nodes != size and not any(
        (pod.begun and not pod.deleting) or not misfits for pod in pods
    ):
        # It is empty, or its size keeps all that are left from starting, so it is made again.
        yield from (Delete(owner, "Pod", pod) for pod in pods if not pod.deleting)
        yield from () if pods else [Delete(owner, KIND, domain)]
    else:
        wait = None if template and template.domain_uid == domain.uid else wait
        yield from _owned_by(workload, domain, pods)
        if misfits:
            message = (
                f"ComputeDomain {name} was made for {domain.num_nodes} nodes, and now has {count} "
                "pods. Its size is fixed: to restart them in a new one now, set spec.suspend and "
                f"then unset it. {mode.advice}"
            )
            yield Wait(Reason.COMPUTE_DOMAIN_RESIZED, message)
    yield from (Unclaimable(clique, wait) for _, clique in members if wait)


def _owned_by(workload: Workload, domain: ComputeDomain, pods: Sequence[Pod]) -> Iterator[Update]:
    """Makes its pods owners too, so that the garbage collector deletes it only after them."""
    present = sorted(pods, key=lambda pod: (pod.deleting, pod.name))[:MOST_OWNERS]
    if any(not pod.deleting and pod.uid not in domain.owners for pod in present):
        owners = owned.metadata(workload.record, None, "")["ownerReferences"]
        pod_kind = {"apiVersion": "v1", "kind": "Pod"}
        owners += (pod_kind | {"name": pod.name, "uid": pod.uid} for pod in present)
        yield Update(workload.record, KIND, domain, {"/metadata/ownerReferences": owners})
