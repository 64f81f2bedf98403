"""For every reason: what it means, and how to look into it."""

from typing import NamedTuple

from gangop.api.status import Reason
from gangop.reports import capacity
from gangop.reports import domain_causes as domains
from gangop.reports import pod_causes as pods
from gangop.reports import rollout_causes as rollouts
from gangop.reports import scheduler_causes as scheduler
from gangop.reports import set_causes as sets
from gangop.reports.findings import Case, Findings, Inquiry
from gangop.reports.objects import gates, is_live, node_of


class Entry(NamedTuple):
    meaning: str
    inquiries: tuple[Inquiry, ...]


def _is(meaning: str, *inquiries: Inquiry) -> Entry:
    return Entry(meaning, inquiries)


def _unbound(case: Case) -> Findings:
    """A gated pod waits for gangop to find capacity, and any other for the scheduler."""
    unbound = [pod for pod in case.pods if is_live(pod) and not node_of(pod)]
    if unbound:
        yield from capacity.inquire(case) if any(map(gates, unbound)) else scheduler.inquire(case)


R = Reason
ENTRIES = {
    R.INVALID_SPEC: _is("has a spec that gangop cannot act on", sets.invalid),
    R.NAME_CONFLICT: _is("needs a name that something else has", sets.conflict),
    R.WRITE_FAILED: _is("is held up by a write that fails", sets.write_failed),
    R.DEADLINE_EXCEEDED: _is("ran out of time", sets.deadline),
    R.FAILED_BY_RULE: _is("had a failure that one of its rules calls fatal", sets.failed_by_rule),
    R.RESTARTS_EXHAUSTED: _is("has failed too often", pods.unready, sets.exhausted),
    R.SUSPENDED: _is("is suspended", sets.suspended),
    R.DRAIN_DEFERRED: _is("cannot leave a cordoned node yet", sets.drain),
    R.ROLLOUT_STALLED: _is("has a rollout that makes no progress", rollouts.stalled),
    R.POD_CREATION_FAILED: _is("had a pod refused by the API server", sets.refused),
    R.FEATURE_UNAVAILABLE: _is("needs a feature that the cluster has off", sets.feature),
    R.COMPUTE_DOMAIN_RESIZED: _is(
        "has another number of pods than its ComputeDomain", domains.resized
    ),
    R.COMPUTE_DOMAIN_UNSATISFIABLE: _is("can never fill its ComputeDomain", domains.unsatisfiable),
    R.TOPOLOGY_UNAVAILABLE: _is("requires a topology level that is unknown", domains.topology),
    R.STARTUP_TIMEOUT: _is("was not ready in time", pods.unready, sets.longer_startup),
    R.DEVICE_BINDING_FAILED: _is("had a device fail", pods.devices),
    R.PREFLIGHT_FAILED: _is("failed its preflight", pods.preflight),
    R.MEMBER_LOST: _is("lost a pod that its peers need, and restarts", pods.unready),
    R.SCHEDULING_TIMEOUT: _is("was not scheduled in time", scheduler.inquire),
    R.PLACEMENT_LOST: _is("lost the nodes that were chosen for it", capacity.inquire),
    R.PREEMPTED: _is("lost its nodes to a higher priority", capacity.inquire, sets.priority),
    R.EVICTED_BY_KUEUE: _is("was stopped by Kueue", sets.evicted_by_kueue),
    R.INSUFFICIENT_CAPACITY: _is("does not fit on the nodes", capacity.inquire),
    R.WAITING_FOR_RESERVATION: _is("waits for a share of a GPU", sets.reservation),
    R.WAITING_FOR_PREEMPTION: _is("waits for the pods that it preempts to end", pods.terminating),
    R.WAITING_FOR_CLAIM_TEMPLATE: _is("lacks a ResourceClaimTemplate", domains.claim_template),
    R.WAITING_FOR_CLAIMS: _is("waits for its claims", scheduler.unusable_claims),
    R.REPLACING_FAILED_POD: _is("has a pod that keeps ending", pods.unready),
    R.MIN_AVAILABLE_BREACHED: _is(
        "has run, but now has too few ready pods", _unbound, pods.unready
    ),
    R.ROLLING_UPDATE: _is("is being updated", rollouts.rolling),
    R.WAITING_FOR_TERMINATION: _is("waits for pods to leave their nodes", pods.terminating),
    R.WAITING_FOR_DEVICES: _is("waits for its devices", pods.devices),
    R.WAITING_FOR_SCHEDULING_GATE: _is("waits at another controller's gate", pods.foreign_gates),
    R.WAITING_FOR_SCHEDULER: _is("waits for the scheduler", scheduler.inquire),
    R.WAITING_FOR_ADMISSION: _is("is in the queue for capacity", sets.fleeting),
    R.CREATING_PODS: _is("is having its pods created", sets.fleeting),
    R.WAITING_FOR_COMPUTE_DOMAIN: _is("waits for its ComputeDomain", domains.unjoined),
    R.WAITING_FOR_PREFLIGHT: _is("waits for its preflight", pods.preflight),
    R.WAITING_FOR_STARTUP_ORDER: _is(
        "has pods that wait for others to start first", pods.start_order
    ),
    R.WAITING_FOR_READINESS: _is("has pods that are not ready", pods.unready, sets.longer_startup),
    R.WAITING_FOR_CONTAINERS: _is(
        "has a pod in which only some containers have finished", pods.unfinished
    ),
    R.WAITING_FOR_BASE_GANG: _is("waits for the base gang, which starts first", sets.others),
    R.COMPUTE_DOMAIN_FULL: _is("has pods for which its ComputeDomain has no room", domains.full),
    R.ROLLOUT_PAUSED: _is("has a change that is held back", rollouts.paused),
    R.SCALE_IN_DEFERRED: _is("keeps replicas until the others are ready", sets.others),
    R.WAITING_FOR_SPARES: _is("runs, with too few spare nodes", sets.spares),
    R.COMPLETED: _is("has succeeded", sets.completed),
}

# The reasons whose diagnosis needs the pods of the whole cluster, which are costly to list.
ABOUT_CAPACITY = frozenset(
    reason
    for reason, entry in ENTRIES.items()
    if {capacity.inquire, scheduler.inquire, _unbound} & set(entry.inquiries)
) | {R.WAITING_FOR_PREEMPTION, R.WAITING_FOR_TERMINATION}


def entry(reason: str) -> Entry:
    """A newer operator may give a reason that this release does not know."""
    return ENTRIES[Reason(reason)] if reason in ENTRIES else _is("waits")
