"""What a ComputeDomain's node counts mean for the gangs that claim it, and how to say so."""

from collections.abc import Iterable
from typing import NamedTuple

from gangop.api.status import ComputeDomainCounts, Details, ModeSource, Reason
from gangop.planning.model.records import CliqueSet, ComputeDomain, Pod
from gangop.planning.model.snapshot import Config, Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Gang

_OVERRIDE = (
    "If the driver does not block on numNodes, set spec.computeDomainMode: NonBlocking, "
    "or run gangop with --compute-domain-mode=NonBlocking."
)
_SOURCES: dict[ModeSource, str] = {
    "Spec": "as spec.computeDomainMode says",
    "Flag": "as gangop's --compute-domain-mode says",
    "Deployment": "as its Deployment shows",
    "DaemonPods": "as its daemon pods show",
    "Remembered": "as it last showed",
    "Assumed": "as gangop assumes until it can read the mode",
}


class Mode(NamedTuple):
    blocks: bool
    source: ModeSource

    @property
    def words(self) -> str:
        verb = "blocks" if self.blocks else "does not block"
        return f"NVIDIA's driver {verb} on numNodes, {_SOURCES[self.source]}."

    @property
    def advice(self) -> str:
        """For a wait that blocking causes. To overrule the driver's own word would not help."""
        is_seen = self.source in ("Deployment", "DaemonPods")
        return self.words if is_seen else f"{self.words} {_OVERRIDE}"

    @property
    def caveat(self) -> str:
        """To append to a wait that has another cause, but that blocking makes likelier."""
        return f" {self.advice}" if self.source == "Assumed" else ""


def mode(owner: CliqueSet, config: Config, domain: ComputeDomain | None = None) -> Mode:
    """The mode of this domain, or with none of a domain that is made now."""
    written = owner.parsed.spec.compute_domain_mode if owner.parsed else None
    if (setting := written or config.compute_domain_mode) != "Auto":
        return Mode(setting == "Blocking", "Spec" if written else "Flag")
    usual = config.driver.blocks is not False
    if domain and domain.uid in config.driver.exceptions:
        return Mode(not usual, "DaemonPods")
    return Mode(usual, config.driver.source)


def mode_in(counts: ComputeDomainCounts) -> Mode | None:
    return Mode(counts.mode == "Blocking", counts.mode_source) if counts.mode_source else None


def blocks(owner: CliqueSet, config: Config, domain: ComputeDomain | None = None) -> bool:
    return mode(owner, config, domain).blocks


def is_known_to_block(
    owner: CliqueSet, config: Config, domain: ComputeDomain | None = None
) -> bool:
    """An assumption is enough to hold pods back, but not to delete one that runs."""
    found = mode(owner, config, domain)
    return found.blocks and found.source != "Assumed"


def is_quorum(domain: ComputeDomain | None, owner: CliqueSet, config: Config) -> bool:
    """Whether the domain lets no pod start until numNodes nodes have joined it."""
    return domain is not None and domain.num_nodes > 0 and blocks(owner, config, domain)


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
            mode="Blocking" if blocks(owner, snapshot.config, domain) else "NonBlocking",
            mode_source=mode(owner, snapshot.config, domain).source,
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
    start, found = f"ComputeDomain {counts.name}", mode_in(counts)
    assert found
    message = f"{start} needs {counts.required_nodes} nodes: {numbers}. {detail}{found.advice}"
    if not counts.blocking:
        why = found.words
        if found.blocks:
            why += " With numNodes: 0 such a driver starts no pod."
        message = f"{start} is not ready on all of the gang's nodes: {numbers}. "
        message += f"There is no quorum. {why} If this lasts, check the driver's daemon pods."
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
