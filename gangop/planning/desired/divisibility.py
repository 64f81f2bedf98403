"""Whether a set can be planned a few replicas at a time: only while they are independent."""

from gangop.api.crds import GANG
from gangop.planning.model.records import Pod
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Workload
from gangop.planning.spec import sharing, topology_constraints


class NeedsWholeSetError(Exception):
    """Something has come up that the replicas in view cannot settle alone."""


def holds(snapshot: Snapshot, workload: Workload) -> bool:
    progress, observed = workload.progress, workload.observed
    if workload.problem or workload.notices or observed.write_failure or not progress.is_at_rest:
        return False
    spec = workload.record.spec
    template, budget = spec.template, spec.disruption_budget
    return not (
        snapshot.has_quota
        or any(isinstance(each, Pod) and each.live for _, each in observed.strays)
        or snapshot.refusals  # Only a whole pass can tell which of them are over.
        or snapshot.domains
        or spec.suspend
        or spec.recovery.spares
        or observed.spares
        or spec.completion
        or spec.binds_together
        or (budget and budget.on_drain == "MoveGang")
        or any(constraint.spread for _, constraint in topology_constraints.written(template))
        or any(sharing.written(template))
        or any(clique.gpu_share for clique in template.cliques)
        or any(g.spec.halt or any(c.domain for c in g.cliques) for g in workload.gangs)
        or _has_strays(snapshot, workload)
    )


def _has_strays(snapshot: Snapshot, workload: Workload) -> bool:
    """Whether an edit has moved a child to another replica, where a window would misjudge it."""
    observed, targets = workload.observed, set[str]()
    for replica in workload.replicas:
        own = [("Service", replica.name), *((GANG.name, gang.name) for gang in replica.gangs)]
        own += ((target.kind, target.name) for target in replica.scale_targets)
        targets.update(target.name for target in replica.scale_targets)
        if any(
            (each := snapshot.get_object(*key)) and each.replica != replica.index for key in own
        ):
            return True
    return not targets >= observed.cliques.keys() | observed.groups.keys()
