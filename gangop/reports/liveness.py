"""Whether an operator is there to keep a status true."""

from datetime import datetime, timedelta

from gangop.reports.findings import Case, Findings, advice, look
from gangop.reports.scene import LEASE, Scene
from gangop.reports.words import lasting

# The operator's clock dates the Lease, and it may differ from this machine's by this much.
SKEW = timedelta(seconds=15)
FIRST_STATUS_WITHIN = timedelta(seconds=30)


def lapse(scene: Scene) -> str | None:
    """How the Lease shows that no operator leads."""
    if (lease := scene.get("Lease", LEASE)) is None:
        return None
    spec, name = lease.get("spec", {}), f"The Lease {lease['metadata'].get('namespace')}/{LEASE}"
    if not spec.get("holderIdentity") or not spec.get("renewTime"):
        return f"{name} has no holder."
    age = scene.now - datetime.fromisoformat(spec["renewTime"])
    if age <= timedelta(seconds=spec.get("leaseDurationSeconds", 0)) + SKEW:
        return None
    return f"{name} was last renewed {lasting(age.total_seconds())} ago."


def staleness(scene: Scene) -> str | None:
    if scene.is_current:
        return None
    if (seen := scene.status.observed_generation) is None:
        words = "No operator has written a status for this set."
        age = scene.now - datetime.fromisoformat(scene.owner["metadata"]["creationTimestamp"])
        if is_led(scene) and age < FIRST_STATUS_WITHIN:
            return f"{words} One is running, and may not have come to this set yet."
        return words
    generation = scene.owner["metadata"]["generation"]
    return f"The status describes generation {seen}, and the spec is at {generation}."


def warning(scene: Scene) -> str | None:
    if words := lapse(scene):
        return f"The operator is not running, so this may be out of date. {words}"
    return staleness(scene)


def is_led(scene: Scene) -> bool:
    return scene.get("Lease", LEASE) is not None and not lapse(scene)


def inquire(case: Case) -> Findings:
    scene, home = case.scene, case.scene.operator_namespace
    lease = scene.get("Lease", LEASE)
    if lease and is_led(scene):
        yield (
            f"{lease['spec']['holderIdentity']} holds the Lease, so an operator runs. It is busy, "
            f"cannot write, or does not watch the namespace {scene.namespace}."
        )
        yield advice("If this lasts, remove the cause that the operator's log gives.")
        yield look("See what it says, and which namespaces it watches.", case.operator_logs)
        return
    if words := lapse(scene):
        yield words
    elif "Lease" in scene.objects:
        yield f"There is no Lease {home}/{LEASE}. If it is elsewhere, pass --operator-namespace."
    else:
        yield f"You may not read the Lease {home}/{LEASE}, which would tell for sure."
    pods = case.kubectl("get", "deployments,pods", namespace=home)
    yield look("If gangop is installed, see why it is down.", pods, case.operator_logs)
    yield advice("Start the operator: `gangop install` deploys it, and `gangop run` runs it here.")
