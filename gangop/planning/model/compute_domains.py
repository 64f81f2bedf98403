"""What a ComputeDomain's node counts mean for the gangs that claim it, and how to say so."""

from collections.abc import Iterable

from gangop.api.status import ComputeDomainCounts, Details, Reason
from gangop.planning.model.records import CliqueSet, ComputeDomain, Pod
from gangop.planning.model.snapshot import Config, Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Gang

SETTING = (
    "If the driver does not block on numNodes, set spec.computeDomainMode: NonBlocking, "
    "or run gangop with --compute-domain-mode=NonBlocking."
)


def blocks(owner: CliqueSet, config: Config) -> bool:
    mode = owner.parsed.spec.compute_domain_mode if owner.parsed else None
    return (mode or config.compute_domain_mode) == "Blocking"


def is_quorum(domain: ComputeDomain | None, owner: CliqueSet, config: Config) -> bool:
    """Whether the domain lets no pod start until numNodes nodes have joined it."""
    return blocks(owner, config) and domain is not None and domain.num_nodes > 0


def claimants(snapshot: Snapshot, template: str) -> list[Pod]:
    """The live pods that claim the domain, apart from those that claim an earlier one."""
    domain = snapshot.domains[template]
    return [pod for pod in snapshot.claimants[template] if not pod.is_stranded(domain)]


def is_short(snapshot: Snapshot, template: str) -> bool:
    """Whether pods hold nodes for a domain that has too few, and that none has started in."""
    domain, pods = snapshot.domains[template], claimants(snapshot, template)
    nodes = {pod.node for pod in pods if pod.node}
    return 0 < len(nodes) < domain.num_nodes and all(pod.phase == "Pending" for pod in pods)


def counts(
    snapshot: Snapshot, owner: CliqueSet, in_use: Iterable[str] = ()
) -> dict[str, ComputeDomainCounts]:
    """Node counts by claim template. `in_use` adds those that only older revisions name."""
    claimed = {*in_use, *(owner.parsed.claim_templates if owner.parsed else ())}
    return {
        template: ComputeDomainCounts(
            name=domain.name,
            blocking=is_quorum(domain, owner, snapshot.config),
            required_nodes=domain.num_nodes,
            scheduled_nodes=len({pod.node for pod in claimants(snapshot, template) if pod.node}),
            joined_nodes=len(domain.joined),
            ready_nodes=len(domain.ready),
        )
        for template in sorted(claimed)
        if (domain := snapshot.domains.get(template))
    }


def missing(snapshot: Snapshot, templates: Iterable[str]) -> Wait | None:
    """Why pods must wait for a claim template or its domain, whose quorum is unknown until then."""
    for name in sorted(templates):
        domain = snapshot.domains.get(name)
        if domain and domain.deleting:
            message = f"ComputeDomain {domain.name} is being deleted. Create it again."
            return Wait(Reason.WAITING_FOR_COMPUTE_DOMAIN, message)
        if domain or snapshot.claim_templates is None:
            continue
        template = snapshot.claim_templates.get(name)
        if template is None or template.domain_uid:
            state = "belongs to a ComputeDomain that is gone" if template else "does not exist"
            return Wait(
                Reason.WAITING_FOR_CLAIM_TEMPLATE,
                f"The ResourceClaimTemplate {name}, named in podSpec.resourceClaims, {state}. "
                "Create it, or a ComputeDomain with that spec.channel.resourceClaimTemplate.name.",
                Details(kind="ResourceClaimTemplate", name=name),
            )
    return None


def waiting(counts: ComputeDomainCounts, detail: str = "") -> Wait:
    numbers = f"{counts.scheduled_nodes} scheduled, {counts.joined_nodes} joined, "
    numbers += f"{counts.ready_nodes} ready"
    start = f"ComputeDomain {counts.name}"
    message = f"{start} needs {counts.required_nodes} nodes: {numbers}. {detail}{SETTING}"
    if not counts.blocking:
        why = "computeDomainMode is NonBlocking" if counts.required_nodes else "numNodes is 0"
        message = f"{start} is not ready on all of the gang's nodes: {numbers}. "
        message += f"There is no quorum, as {why}. If this lasts, check the driver's daemon pods."
    return Wait(Reason.WAITING_FOR_COMPUTE_DOMAIN, message)


def blocker(snapshot: Snapshot, gang: Gang, known: dict[str, ComputeDomainCounts]) -> str | None:
    """The claim template of a domain that keeps the gang's bound pods from starting."""
    for template in gang.claim_templates:
        if counts := known.get(template):
            pending = (pod for pod in gang.pods if pod.phase == "Pending")
            starting = {pod.node for pod in pending if pod.node and template in pod.claim_templates}
            short = counts.blocking and counts.ready_nodes < counts.required_nodes
            if starting and (short or starting - snapshot.domains[template].ready):
                return template
    return None
