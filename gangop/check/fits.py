"""Reads from rehearsals which gangs fit, which wait for capacity, and which would wait forever."""

from collections.abc import Mapping, Sequence

from gangop.api import crds
from gangop.api.podgang import PodGangStatus
from gangop.api.schema import Json
from gangop.api.status import Details, Reason
from gangop.check.report import Fit, GangReport, Report, SetReport
from gangop.check.simulation import Simulation
from gangop.check.world import HARDWARE, LOAD, STORAGE, World
from gangop.manifests.documents import Path, Severity, path_of, walk
from gangop.planning.model.snapshot import Config
from gangop.planning.spec import topology_constraints

_SHORT = (Reason.INSUFFICIENT_CAPACITY, Reason.WAITING_FOR_PREEMPTION)
_STUCK = (
    Reason.COMPUTE_DOMAIN_UNSATISFIABLE,
    Reason.COMPUTE_DOMAIN_FULL,
    Reason.TOPOLOGY_UNAVAILABLE,
    Reason.WAITING_FOR_CLAIM_TEMPLATE,
    Reason.NAME_CONFLICT,
    Reason.FEATURE_UNAVAILABLE,
)
_TEMPLATE: Path = ("spec", "template")


class Judge:
    def __init__(
        self, world: World, config: Config, admitted: Mapping[tuple[str, ...], Json], report: Report
    ) -> None:
        self._world, self._config, self._admitted, self._report = world, config, admitted, report
        self._sees_nodes = world.has("Node")
        self._sees_load = world.seen >= {"Node", *LOAD}

    def run(self, sets: Sequence[SetReport]) -> None:
        now = Simulation(self._world, self._config, self._admitted)
        now.run([each.key for each in sets])
        for owner in sets:
            statuses = best = _statuses(now, owner)
            if self._sees_nodes and any(_is_waiting(each) for each in statuses.values()):
                # Alone on empty nodes, it shows whether waiting could ever help.
                empty = Simulation(self._world.emptied(), self._config, self._admitted)
                empty.run([owner.key])
                best = _statuses(empty, owner)
            fits: dict[str | None, Fit] = {}
            for gang in owner.gangs:
                status = statuses.get(gang.name, PodGangStatus())
                gang.fit = self._fit(owner, gang, status, best.get(gang.name, status), now)
                base = fits.get(gang.spec.base_gang)
                if gang.fit == Fit.UNKNOWN and base in (Fit.NEVER, Fit.NOT_NOW):
                    gang.fit = base or gang.fit
                fits[gang.name] = gang.fit
            if self._sees_nodes and owner.key[1:] in now.skipped_volumes:
                words = "Not all of its volumes are known yet, so its fit leaves those out."
                self._report.about(owner, "note", (), words)
            if count := now.victims[now.owner(owner.key).uid]:
                words = f"It would preempt {count} of the pods there."
                self._report.about(owner, "warning", ("spec",), words)

    def _fit(
        self,
        owner: SetReport,
        gang: GangReport,
        now: PodGangStatus,
        best: PodGangStatus,
        simulation: Simulation,
    ) -> Fit:
        def tell(severity: Severity, status: PodGangStatus, start: str = "") -> None:
            message = f"PodGang {gang.name}{start}: {status.message}"
            field = _field(owner, gang, status)
            self._report.about(owner, severity, field, message, status.reason)

        if now.scheduled_pods >= gang.minimum:
            if (surplus := gang.pods - now.scheduled_pods) > 0:
                words = f"PodGang {gang.name}: {surplus} surplus pods would wait."
                self._report.about(owner, "warning", _TEMPLATE, words, "Surplus")
            return Fit.NOW if self._sees_load else Fit.WHEN_EMPTY
        # Emptying the nodes also removes other workloads' pods from a shared quorum. So a gang that
        # only lacks capacity today is not called stuck because of what the empty cluster shows.
        if best.reason in _STUCK and now.reason not in _SHORT:
            if self._may_exist_unseen(owner, best, simulation):
                tell("warning", best, ", going by the files alone")
                return Fit.UNKNOWN
            tell("error", best)
            return Fit.NEVER
        if now.reason in _STUCK:  # Other pods already make up the nodes of its quorum.
            tell("warning", now)
            return Fit.NOT_NOW
        if now.reason == Reason.WAITING_FOR_CLAIMS and (kind := now.details and now.details.kind):
            if kind in STORAGE:  # The rehearsal has only the volumes that it knows all about.
                tell("error" if kind == "StorageClass" else "warning", now)
                return Fit.NEVER if kind == "StorageClass" else Fit.NOT_NOW
            words = f"Its fit is not known, as it needs a {kind} that was not seen in the cluster."
            self._report.about(owner, "note", (), words)
            return Fit.UNKNOWN
        if not self._sees_nodes:
            return Fit.UNKNOWN
        if best.reason in _SHORT and not _may_be_helped(simulation, owner):
            if self._lacks_devices(simulation, owner):
                words = "It needs devices, and no ResourceSlices and DeviceClasses were seen."
                self._report.about(owner, "note", (), words)
                return Fit.UNKNOWN
            if self._world.grows:
                tell("warning", best, ", unless an autoscaler adds nodes")
                return Fit.UNKNOWN
            tell("error", best, ", even on empty nodes")
            return Fit.NEVER
        if now.reason in _SHORT:
            tell("warning", now)
            return Fit.NOT_NOW
        if now.reason != Reason.WAITING_FOR_BASE_GANG:
            words = f"Its fit is not known, as {_why_unknown(simulation, owner)}."
            self._report.about(owner, "note", (), words)
        return Fit.UNKNOWN

    def _may_exist_unseen(self, owner: SetReport, status: PodGangStatus, run: Simulation) -> bool:
        if status.reason == Reason.WAITING_FOR_CLAIM_TEMPLATE:
            # The details name no template of another namespace.
            nearby = status.details and status.details.name
            seen = self._world.seen_nearby if nearby else self._world.seen
            return not seen >= {"ResourceClaimTemplate", "ComputeDomain"}
        parsed = run.owner(owner.key).parsed
        name = parsed and topology_constraints.topology_name(parsed.spec.template)
        return bool(
            status.reason == Reason.TOPOLOGY_UNAVAILABLE
            and name
            and crds.TOPOLOGY.name not in self._world.seen
            and not run.cache.topologies.get("", name)
        )

    def _lacks_devices(self, run: Simulation, owner: SetReport) -> bool:
        """Whether the pods claim devices that may exist, but that this check could not see."""
        pods = run.cache.pods.find("owner", run.owner(owner.key).uid)
        claiming = (set(p.claim_templates) - set(run.cache.domain_templates(p)) for p in pods)
        shared = any(len(pod.claims) > len(pod.claim_templates) for pod in pods)
        return (shared or any(claiming)) and not all(map(self._world.has, HARDWARE))


def _statuses(run: Simulation, owner: SetReport) -> dict[str, PodGangStatus]:
    gangs = run.cache.gangs.find("owner", run.owner(owner.key).uid)
    return {gang.name: gang.status for gang in gangs if gang.status}


def _may_be_helped(run: Simulation, owner: SetReport) -> bool:
    """Whether it may need what empty nodes lack: others' pods, or volumes that are yet to come."""
    for pod in run.cache.pods.find("owner", run.owner(owner.key).uid):
        requests = pod.occupant.requests
        names = (mount.claim(pod.name) for mount in requests.volumes)
        claims = filter(None, (run.cache.volumes.claims.get(pod.namespace, n) for n in names))
        if requests.attracts or not all(claim.bound for claim in claims):
            return True
    return False


def _is_waiting(status: PodGangStatus) -> bool:
    return status.scheduled_pods < status.minimum_pods and status.reason in (*_SHORT, *_STUCK)


def _why_unknown(run: Simulation, owner: SetReport) -> str:
    parsed = run.owner(owner.key).parsed
    assert parsed
    if any(clique.template.gpu_share for clique in parsed.cliques.values()):
        return "check does not place shares of GPUs"
    if parsed.spec.admission != "Fit":
        return f"under the admission {parsed.spec.admission} gangop does not choose the nodes"
    return "another scheduler, a queue or a driver decides on it"


def _field(owner: SetReport, gang: GangReport, status: PodGangStatus) -> Path:
    """The field that the wait is about: the one that it names, or else the likeliest."""
    details, spec = status.details or Details(), owner.document.body["spec"]
    if details.field:
        return path_of(details.field)
    if details.kind == STORAGE[0] and details.name in owner.claims:
        return owner.claims[details.name].path
    members = {name for c in gang.spec.cliques for name in (c.name, c.group)}

    def is_meant(path: Path, value: str) -> bool:
        listed = len(path) > 3 and path[2] in ("cliques", "podCliqueScalingGroups")
        if listed and spec["template"][path[2]][path[3]]["name"] not in members:
            return False
        if status.reason in (*_SHORT, Reason.TOPOLOGY_UNAVAILABLE):
            named = value == details.topology_level
            return named and "topologyConstraint" in path and path[-1] != "preferred"
        claims = path[-1] == "resourceClaimTemplateName"
        if status.reason == Reason.WAITING_FOR_CLAIM_TEMPLATE:
            return claims and value == details.name
        return claims

    texts = (each for each in walk(spec, ("spec",)) if isinstance(each[1], str))
    return next((path for path, value in texts if is_meant(path, value)), _TEMPLATE)
