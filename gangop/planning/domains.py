"""What a ComputeDomain's node counts mean for the gangs that claim it, and how to say so."""

from collections.abc import Iterable

from gangop.api.status import ComputeDomainCounts, Details, Reason
from gangop.planning.actions import Wait
from gangop.planning.model import Gang
from gangop.planning.records import CliqueSet, ComputeDomain
from gangop.planning.snapshot import Policy, Snapshot

SETTING = (
    "If the driver does not block on numNodes, set spec.computeDomainMode: NonBlocking, "
    "or run gangop with --compute-domain-mode=NonBlocking."
)


def blocks(owner: CliqueSet, policy: Policy) -> bool:
    mode = owner.blueprint.spec.compute_domain_mode if owner.blueprint else None
    return (mode or policy.compute_domain_mode) == "Blocking"


def is_quorum(domain: ComputeDomain | None, owner: CliqueSet, policy: Policy) -> bool:
    return blocks(owner, policy) and domain is not None and domain.num_nodes > 0


def is_short(cluster: Snapshot, template: str) -> bool:
    """Whether pods hold nodes for a domain that has too few, and that none has started in."""
    domain = cluster.domains[template]
    pods = [pod for pod in cluster.claimants[template] if not pod.is_stranded(domain)]
    nodes = {pod.node for pod in pods if pod.node}
    return 0 < len(nodes) < domain.num_nodes and all(pod.phase == "Pending" for pod in pods)


def counts(
    cluster: Snapshot, owner: CliqueSet, in_use: Iterable[str] = ()
) -> dict[str, ComputeDomainCounts]:
    """By claim template. Those `in_use` may be of an earlier revision."""
    claimed = {*in_use, *(owner.blueprint.claim_templates if owner.blueprint else ())}
    return {
        template: ComputeDomainCounts(
            name=domain.name,
            blocking=is_quorum(domain, owner, cluster.policy),
            required_nodes=domain.num_nodes,
            scheduled_nodes=len(
                {
                    p.node
                    for p in cluster.claimants[template]
                    if p.node and not p.is_stranded(domain)
                }
            ),
            joined_nodes=len(domain.joined),
            ready_nodes=len(domain.ready),
        )
        for template in sorted(claimed)
        if (domain := cluster.domains.get(template))
    }


def missing(cluster: Snapshot, templates: Iterable[str]) -> Wait | None:
    """Such pods could not start anyway, and a quorum that is yet to come would be too late."""
    for name in sorted(templates):
        domain = cluster.domains.get(name)
        if domain and domain.deleting:
            return Wait(
                Reason.WAITING_FOR_COMPUTE_DOMAIN,
                f"ComputeDomain {domain.name} is being deleted. Create it again.",
            )
        if domain or cluster.claim_templates is None:
            continue
        template = cluster.claim_templates.get(name)
        if template is None or template.domain_uid:
            state = "belongs to a ComputeDomain that is gone" if template else "does not exist"
            return Wait(
                Reason.WAITING_FOR_CLAIM_TEMPLATE,
                f"The ResourceClaimTemplate {name}, named in podSpec.resourceClaims, {state}. "
                "Create it, or a ComputeDomain with that spec.channel.resourceClaimTemplate.name.",
                Details(kind="ResourceClaimTemplate", name=name),
            )
    return None


def waiting(tally: ComputeDomainCounts, detail: str = "") -> Wait:
    numbers = (
        f"{tally.scheduled_nodes} scheduled, {tally.joined_nodes} joined, {tally.ready_nodes} ready"
    )
    if tally.blocking:
        message = f"needs {tally.required_nodes} nodes: {numbers}. {detail}{SETTING}"
    else:
        why = "computeDomainMode is NonBlocking" if tally.required_nodes else "numNodes is 0"
        message = (
            f"is not ready on all of the gang's nodes: {numbers}. There is no quorum, as {why}. "
            "If this lasts, check the driver's daemon pods."
        )
    return Wait(Reason.WAITING_FOR_COMPUTE_DOMAIN, f"ComputeDomain {tally.name} {message}")


def blocker(cluster: Snapshot, gang: Gang, tallies: dict[str, ComputeDomainCounts]) -> str | None:
    """The claim template of a domain that keeps the gang's bound pods from starting."""
    for template in gang.claim_templates:
        if tally := tallies.get(template):
            starting = {
                pod.node
                for pod in gang.pods
                if pod.node and pod.phase == "Pending" and template in pod.claim_templates
            }
            short = tally.blocking and tally.ready_nodes < tally.required_nodes
            if starting and (short or starting - cluster.domains[template].ready):
                return template
    return None
