"""Records when a gang's current attempt first reached each step."""

from datetime import datetime, timedelta

from gangop.api.podgang import Milestones
from gangop.planning.model import compute_domains
from gangop.planning.model.workload import Gang
from gangop.planning.scheduling import gates
from gangop.planning.status.waits import Explainer

# Pods give their times in whole seconds, so those are used only if gangop sees them this late.
LATE = timedelta(seconds=3)


def observe(gang: Gang, admitted: bool, explainer: Explainer, now: datetime) -> Milestones:
    before = gang.milestones
    if before.running or gang.spec.halt:
        return before
    created = admitted or all(len(c.pods) >= c.spec.minimum for c in gang.cliques)
    counts = explainer.domain_counts
    in_domain = any(name in counts for name in gang.claim_templates)
    blocked = not gang.ready and compute_domains.blocker(explainer.snapshot, gang, counts)
    devices = explainer.findings.devices
    unbound, test = devices.bindings[gang.key].pods, devices.preflights[gang.key]
    template = gang.owner.parsed.spec.template if gang.owner.parsed else None
    readiness = template and template.device_readiness
    tested = bool(template and (template.preflight or (readiness and readiness.wait_for)))
    prepared = gang.stored_placement.devices_since and all(each.is_prepared for each in unbound)
    passed = gang.scheduled and not (test.wait or test.untested_waves)
    ordered = template and any(template.starts_after(c.spec.name) for c in gang.cliques)
    waits_for_order = any(c in explainer.start_order and not c.minimum_ready for c in gang.cliques)
    reached = {
        "pods_created": created,
        "base_scheduled": created and gang.base and (admitted or not gates.waits_for_base(gang)),
        "admitted": admitted,
        "scheduled": gang.scheduled,
        "compute_domain_ready": gang.scheduled and in_domain and not blocked,
        "devices_ready": passed if tested else prepared and (unbound or gang.scheduled),
        "start_order_met": ordered and passed and not blocked and not waits_for_order,
        "running": gang.ready,
    }
    new = [step for step in reached if reached[step] and not getattr(before, step)]
    if not new:
        return before
    steps = enumerate(("scheduled", "running"))
    true_times = {step: _when(gang, which, now) for which, step in steps if step in new}
    # A clock that is set back must not give a span a negative length.
    moment, times = max([gang.spec.attempt_started_at, *filter(None, dict(before).values())]), {}
    for position, step in enumerate(new):
        latest = min(true_times.get(later, now) for later in new[position:])
        times[step] = moment = max(moment, latest)
    if not tested and "devices_ready" in times and "scheduled" in times:  # They came first.
        times["devices_ready"] = times["scheduled"] - timedelta(microseconds=1)
    return before.model_copy(update=times)


def _when(gang: Gang, which: int, now: datetime) -> datetime:
    """The time by which each clique had its minimum bound (0) or ready (1)."""

    found = []
    for clique in (clique for clique in gang.cliques if clique.needed):
        stamps = sorted(filter(None, (pod.stamps[which] for pod in clique.pods.values())))
        found.append(stamps[clique.needed - 1] if len(stamps) >= clique.needed else None)
    if not (found and all(found)):
        return now
    moment = max(datetime.fromisoformat(each) for each in found if each)
    return moment if now - moment > LATE else now
