"""The invariants that show only once the faults have stopped."""

import asyncio
from collections import Counter

from gangop.api.status import FLEETING
from gangop.planning.rollout.accepted_spec import ANNOTATION
from tests.builders import condition, is_gated, is_ready, pin, version_of
from tests.simulator.api import key, uid
from tests.simulator.history import attempt_of, label, minimum_is_among, now, owner_of
from tests.simulator.sets import SCHEDULING_TIMEOUT

# For the last lagging event, the longest backoff after a failed pass, and a delayed status.
SETTLE_SECONDS = 40
_PERMANENT = ("nodes", "resourceslices", "deviceclasses")


def is_over(owner):
    return any(condition(owner, kind).get("status") == "True" for kind in ("Complete", "Failed"))


def is_managed(owner):
    return any(condition(owner, kind).get("status") == "True" for kind in ("Accepted", "Fallback"))


def has_stored_spec(world, owner):
    own = (each for each in world.api.all("controllerrevisions") if owner_of(each) == uid(owner))
    latest = max(own, key=lambda each: (each["revision"], key(each)), default=None)
    return bool(latest) and ANNOTATION in latest["metadata"].get("annotations", ())


def members(world, owner):
    return [pod for pod in world.pods() if owner_of(pod) == uid(owner)]


def wanted(world, owner):
    """The pods of each clique, from the spec and the scale of the handles alone."""
    (namespace, name), template, counts = key(owner), owner["spec"]["template"], Counter()
    groups = template.get("podCliqueScalingGroups", ())
    grouped = {member: each["name"] for each in groups for member in each["cliqueNames"]}
    indices = owner.get("status", {}).get("replicaIndices") or range(owner["spec"]["replicas"])
    for index in (
        indices if len(indices) == owner["spec"]["replicas"] else range(owner["spec"]["replicas"])
    ):
        for each in template["cliques"]:
            group = grouped.get(each["name"])
            plural = "podcliquescalinggroups" if group else "podcliques"
            handle = world.api.get(plural, namespace, f"{name}-{index}-{group or each['name']}")
            if handle is None:
                return None
            size = each["spec"]["replicas"] if group else 1
            counts[str(index), each["name"]] = handle["spec"]["replicas"] * size
    return +counts


def recorded(world, owner):
    """The pods of each clique, as the PodGangs have them."""
    counts = Counter()
    for spec in (g["spec"] for g in world.api.all("podgangs") if owner_of(g) == uid(owner)):
        for each in spec["cliques"]:
            counts[str(spec["setReplica"]), each["name"]] += each["replicas"]
    return +counts


def has_converged(world, owner):
    pods, status, spec = members(world, owner), owner.get("status", {}), owner["spec"]
    if status.get("observedGeneration") != owner["metadata"]["generation"]:
        return False
    if "completion" in spec:
        return is_over(owner) and not pods
    found = Counter((label(p, "podcliqueset-replica-index"), label(p, "clique")) for p in pods)
    on_delete = spec.get("updateStrategy", {}).get("type") == "OnDelete"
    # Under OnDelete, a running model replica keeps the cliques that it began with.
    is_behind = on_delete and condition(owner, "Updated").get("status") == "False"
    if found != wanted(world, owner) and not (is_behind and found == recorded(world, owner)):
        return False
    if not all(map(is_ready, pods)):
        return False
    if condition(owner, "Ready").get("status") != "True" or status["readyPods"] != len(pods):
        return False
    if on_delete:
        return True
    version = version_of({"spec": spec["template"]["cliques"][0]["spec"]["podSpec"]})
    return not status.get("reason") and all(version_of(pod) == version for pod in pods)


def overdue(world, history, calm_since):
    """Released pods that the schedulingTimeout should have taken back by now."""
    for pod in world.pods():
        since = max(history.released.get(uid(pod), now()), calm_since)
        owner = history.sets[owner_of(pod)]
        if now() - since < SCHEDULING_TIMEOUT + SETTLE_SECONDS or not is_managed(owner):
            continue
        if "deviceReadiness" in owner["spec"]["template"]:
            continue
        bound = [p for p in history.pods[attempt_of(pod)].values() if "nodeName" in p["spec"]]
        whole = any(minimum_is_among(spec, bound) for spec in history.specs[attempt_of(pod)])
        # With the record gone, a gang that has lost pods looks the same, and must be spared.
        whole |= attempt_of(pod) in history.rebuilt
        if not whole if "nodeName" in pod["spec"] else pin(pod):
            yield key(pod)[1]


def unexplained(world, history):
    """Gangs and sets that wait, and lack a true reason or its Event."""
    for gang in world.api.all("podgangs"):
        owner, spec = history.sets[owner_of(gang)], gang["spec"]
        pods = [pod for pod in members(world, owner) if label(pod, "podgang") == key(gang)[1]]
        size = sum(each["replicas"] - len(each.get("finished", ())) for each in spec["cliques"])
        if spec.get("halt") == "Succeeded" or sum(map(is_ready, pods)) >= size:
            continue
        reason = gang.get("status", {}).get("reason")
        # A mistake in the spec holds no gang up while an earlier spec is stored.
        if _misleads(reason, pods) or (reason == "InvalidSpec" and has_stored_spec(world, owner)):
            yield key(gang)[1]
        for each in gang, owner:
            reason = each.get("status", {}).get("reason")
            # An Event follows its status, so a crash or a lost reply between the two loses it.
            owed = history.reasons.get(uid(each)) == world.starts
            if not reason or (owed and (uid(each), reason) not in history.events):
                yield key(each)[1]


def _misleads(reason, pods):
    """A passing step is no reason for a wait that lasts, and nor is a scheduler with no work."""
    if reason == "WaitingForScheduler":
        return all(is_gated(pod) or "nodeName" in pod["spec"] for pod in pods)
    return reason in FLEETING


async def check_gates_lift(world):
    """Gangs that time out in turns are never all released at once, so each slot counts alone."""
    released = set()

    def note(plural, _, pod):
        if plural == "pods" and pod and not is_gated(pod):
            released.add(pod["spec"].get("hostname"))

    def have_lifted():
        return {pod["spec"]["hostname"] for pod in world.pods() if is_gated(pod)} <= released

    world.api.listeners.append(note)
    await world.until(have_lifted, 600, "Invariant 1: a gate stays while no pod starts")
    world.api.listeners.remove(note)


async def check_quiet(world, history):
    before = history.calls.copy()
    await asyncio.sleep(900)
    calls = history.calls - before
    writes = [call for call in calls if call[0] != "GET"]
    assert not writes, f"Invariant 6: it never comes to rest: {writes}\n{world.describe()}"
    assert not calls, f"Invariant 5: it polls: {list(calls)}"
    # A new operator plans each set whole, so this also holds a status that was added up from
    # parts, or held back, to what a whole plan says.
    version, before = world.api.version, history.calls.copy()
    world.link.crashed.set()
    await asyncio.sleep(SETTLE_SECONDS)
    changed = [plural for plural, log in world.api.logs.items() if log and log[-1][0] > version]
    assert not changed, f"Invariant 5: a restart changes {changed}\n{world.describe()}"
    writes = [call for call in history.calls - before if call[0] != "GET"]
    assert not writes, f"Invariant 6: a restart writes {writes}"


def leftovers(world):
    tables = (each for each in world.api.tables.items() if each[0] not in _PERMANENT)
    found = ((plural, name) for plural, table in tables for _, name in table)
    # What is known of nodes is meant to outlast the sets that it was learnt from.
    return [each for each in found if each != ("configmaps", "gangop-nodes")]
