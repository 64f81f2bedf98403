"""Waits whose cause is in a gang's pods."""

from collections.abc import Sequence

from gangop.api import names
from gangop.api.schema import Json
from gangop.operator.cache.pod_status import containers, trouble
from gangop.reports import objects
from gangop.reports.findings import Case, Findings, compact, fix, look
from gangop.reports.objects import label, name_of, node_of, uid_of
from gangop.reports.words import counted, listed

MOST_TROUBLES = 4
_BARRIERS = names.BARRIER, names.DEVICE_BARRIER


def _named(pods: Sequence[Json]) -> str:
    return listed((" on ".join(filter(None, (name_of(p), node_of(p)))) for p in pods), 3)


def _warning(case: Case, pod: Json) -> str:
    """The pod's last warning Event, as failed mounts and probes do not show in its status."""
    events = (e for e in case.scene.all("Event") if e["involvedObject"].get("uid") == uid_of(pod))
    relevant = [e for e in events if not (node_of(pod) and e.get("reason") == "FailedScheduling")]
    last = max(relevant, key=lambda e: e.get("lastTimestamp") or "", default=None)
    return f"{last.get('reason', '')}: {last.get('message', '')}" if last else ""


def _is_at_barrier(pod: Json) -> bool:
    return objects.annotation(pod, names.RELEASED) == "false"


def unready(case: Case) -> Findings:
    scene = case.scene
    bound = (pod for pod in case.pods if node_of(pod) and not objects.is_terminating(pod))
    unfinished = (pod for pod in bound if pod.get("status", {}).get("phase") != "Succeeded")
    suspects = [pod for pod in unfinished if not objects.is_ready(pod)]
    # A pod at its start barrier only waits for other pods, so it is not to blame.
    suspects = [p for p in suspects if objects.trouble(p) or not _is_at_barrier(p)]
    suspects.sort(key=lambda pod: not objects.trouble(pod))
    troubles: dict[str, list[Json]] = {}
    for pod in suspects:
        troubles.setdefault(objects.trouble(pod) or _warning(case, pod), []).append(pod)
    for words, pods in list(troubles.items())[:MOST_TROUBLES]:
        yield f"{_named(pods)}: {words.rstrip('. ') or 'not ready, with no error so far'}."
    nodes = list(dict.fromkeys(map(node_of, suspects)))
    known = filter(None, (scene.get("Node", name) for name in nodes[:50]))
    if down := [name_of(node) for node in known if not objects.is_ready(node)]:
        yield f"Not ready itself: the node {listed(down)}."
    stable = scene.status.stable_revision
    if stable and stable != scene.status.revision and scene.status.rollout:
        undo = case.gangop("rollout", "undo", f"--to-revision={stable}")
        yield fix(f"If the new revision is at fault, go back to {stable}, which ran.", undo)
    if not suspects:
        yield look("See what happened to its pods.", case.kubectl("events", "--types=Warning"))
        return
    yield from _of_container(case, suspects[0])
    healthy = {node_of(pod) for pod in case.pods if objects.is_ready(pod)}
    troubled = bool(down) or any(troubles)
    if troubled and len(nodes) == 1 and healthy and nodes[0] not in healthy:
        yield fix(
            f"Only {nodes[0]} has such pods. If it is at fault, move them off it.",
            case.kubectl("cordon", nodes[0], namespace=""),
            case.kubectl("delete", "pod", *map(name_of, suspects), "--wait=false"),
        )


def _of_container(case: Case, pod: Json) -> Findings:
    statuses = [c for c in containers(pod.get("status", {})) if c["name"] not in _BARRIERS]
    failing = [c for c in statuses if trouble({"containerStatuses": [c]}, {})]
    # A container that is ready again may still show its last crash, so it comes last.
    suspects = sorted(failing, key=lambda c: bool(c.get("ready")))
    status = next(iter(suspects or [c for c in statuses if not c.get("ready")]), {})
    describe = case.kubectl("describe", "pod", name_of(pod))
    if "Image" in status.get("state", {}).get("waiting", {}).get("reason", ""):
        specs = [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]
        image = next((c.get("image") for c in specs if c["name"] == status["name"]), "")
        yield f"The image {image} cannot be pulled."
        clique = label(pod, names.CLIQUE)
        yield fix(f"Correct the image of {clique}, or its imagePullSecrets.", describe, case.edit)
        return
    which = ["-c", status["name"]] if status else ["--all-containers"]
    which += ["--previous"] if status.get("restartCount") else []
    logs = case.kubectl("logs", name_of(pod), *which, "--tail=50")
    yield look("See its events and its logs.", describe, logs)


def start_order(case: Case) -> Findings:
    if waiting := [pod for pod in case.pods if objects.is_live(pod) and _is_at_barrier(pod)]:
        yield f"At the start barrier: {listed(map(name_of, waiting), 3)}."
    # The clique that they wait for may be in another gang.
    yield from unready(Case(case.scene))


def preflight(case: Case) -> Findings:
    def is_testing(pod: Json) -> bool:
        tests = (c for c in containers(pod.get("status", {})) if c["name"] == names.PREFLIGHT)
        return any(c.get("state", {}).get("terminated", {}).get("exitCode") != 0 for c in tests)

    if pods := list(filter(is_testing, case.pods)):
        yield f"Yet to pass: {_named(pods)}."
    selector = f"{names.GANG}={case.gang.name}" if case.gang else f"{names.SET}={case.scene.name}"
    logs = case.kubectl("logs", "-l", selector, "-c", names.PREFLIGHT, "--prefix")
    yield look("See what the preflight says.", logs)


def foreign_gates(case: Case) -> Findings:
    gated: dict[str, list[str]] = {}
    for pod in filter(objects.is_live, case.pods):
        for gate in objects.gates(pod):
            if gate != names.GATE:
                gated.setdefault(gate, []).append(name_of(pod))
    for gate, pods in gated.items():
        yield f"The gate {gate} is on {listed(pods, 3)}."
        if gate.startswith("kueue.x-k8s.io/"):
            yield look("See why Kueue grants no quota.", case.kubectl("describe", "workloads"))
            continue
        patch = compact({"spec": {"schedulingGates": [{"name": gate, "$patch": "delete"}]}})
        text = f"If no controller is going to lift {gate}, lift it, and take it out of the podSpec."
        yield fix(text, case.kubectl("patch", "pod", *pods, "-p", patch))


def terminating(case: Case) -> Findings:
    placement = case.gang.status.placement if case.gang else None
    victims = set((placement.victims if placement else None) or ())
    if leaving := [pod for pod in case.scene.bound_pods if pod["metadata"]["uid"] in victims]:
        whose = (f"{p['metadata']['namespace']}/{name_of(p)} on {node_of(p)}" for p in leaving)
        yield f"Yet to leave: {listed(whose)}."
    if pods := list(filter(objects.is_terminating, case.pods)):
        yield f"{counted(len(pods), 'pod')} still terminating: {_named(pods)}."


def devices(case: Case) -> Findings:
    pods = {pod["metadata"]["uid"]: pod for pod in case.pods}
    pending: dict[tuple[str, str], list[str]] = {}
    for claim in case.scene.all("ResourceClaim"):
        status = claim.get("status", {})
        users = [pods[u["uid"]] for u in status.get("reservedFor", ()) if u["uid"] in pods]
        met = {
            (each["pool"], each["device"], condition["type"])
            for each in status.get("devices") or ()
            for condition in each.get("conditions") or ()
            if condition["status"] == "True"
        }
        results = status.get("allocation", {}).get("devices", {}).get("results", ())
        for each in results if users else ():
            for kind in each.get("bindingConditions", ()):
                if kind != names.GANG_READY and (each["pool"], each["device"], kind) not in met:
                    device = f"{each['pool']}/{each['device']} of {name_of(users[0])}"
                    pending.setdefault((each["driver"], kind), []).append(device)
    for (driver, kind), found in pending.items():
        yield f"The driver {driver} has yet to set {kind} on {listed(found, 3)}."
    claims = case.kubectl("describe", "resourceclaims")
    yield look("See the devices' conditions, and then their driver's logs.", claims)


def claims(case: Case) -> Findings:
    for words in list(dict.fromkeys(filter(None, (_warning(case, p) for p in case.pods))))[:2]:
        yield f"{words.rstrip('. ')}."
    yield look("Look for a quota on claims.", case.kubectl("describe", "resourcequotas"))
