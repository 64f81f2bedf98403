"""Waits whose cause is in a gang's pods."""

from collections.abc import Sequence

from gangop.api import names
from gangop.api.schema import Json
from gangop.operator.cache.pod_status import containers, trouble
from gangop.planning.model.volumes import OUT_OF_SERVICE
from gangop.reports import objects, rehearsals
from gangop.reports.findings import Case, Findings, Remedy, advice, compact, fix, look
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
    if not suspects:
        yield from _of_ended(case)
        return
    if live := list(filter(objects.is_live, suspects)):  # gangop itself replaces the others.
        yield from _of_nodes(case, live, any(troubles))
    if alive := [pod for pod in suspects if not scene.is_down(node_of(pod))]:
        yield from _of_container(case, alive[0], any(troubles))


def _of_ended(case: Case) -> Findings:
    if case.gang and case.gang.spec.last_failure and not case.gang.spec.halt:
        yield advice("If the pods keep failing, correct what makes them fail.")
    yield look("See what happened to its pods.", case.kubectl("events", "--types=Warning"))


def _bring_back(case: Case, nodes: Sequence[str]) -> Remedy:
    start = "Bring" if "Node" in case.scene.objects else "Ask the cluster's administrator to bring"
    return advice(f"{start} {listed(nodes)} back into service.")


def _of_nodes(case: Case, suspects: Sequence[Json], is_troubled: bool) -> Findings:
    """Offers to move pods off nodes that are down, or off the only one on which they fail."""
    scene = case.scene
    gang = next((g for g in scene.gangs if g.name == label(suspects[0], names.GANG)), None)
    case, nodes = Case(scene, gang), list(dict.fromkeys(map(node_of, suspects)))
    ready = [pod for pod in scene.pods() if objects.is_ready(pod)]
    runs_elsewhere = set(map(_kind, ready)) >= set(map(_kind, suspects))
    is_one_node = len(nodes) == 1 and nodes[0] not in map(node_of, ready)
    if bad := list(filter(scene.is_down, nodes)):
        yield f"{listed(bad)} {'is' if len(bad) == 1 else 'are'} NotReady."
        yield _bring_back(case, bad)
        text = f"If nothing still runs on {listed(bad)}, move the pods to other nodes now."
    elif is_troubled and is_one_node and runs_elsewhere:
        bad = nodes
        text = f"Such pods fail only on {bad[0]}. If that node is at fault, move them off it."
    else:
        return
    pods = [pod for pod in suspects if node_of(pod) in bad]
    if any(scene.is_down(node_of(pod)) and _has_slot_claims(case, pod) for pod in pods):
        return  # Their successors would wait for the volumes.
    cordons = {("Node", "", name): {"unschedulable": True} for name in bad}
    verdict = rehearsals.cures(case, {**cordons, **rehearsals.without(pods)})
    if verdict is False:
        yield "No other node has room for those pods."
        yield advice("Add a node that they can move to.")
        return
    # A node that is down is tainted already, and such a user could not cordon it.
    is_needless = "Node" not in scene.objects and scene.is_down(bad[0])
    yield fix(
        text if verdict else f"{text} They need room elsewhere, which could not be checked.",
        *([] if is_needless else [case.kubectl("cordon", *bad, namespace="")]),
        case.kubectl("delete", "pod", *map(name_of, pods), "--wait=false"),
    )


def _kind(pod: Json) -> tuple[str, str]:
    return label(pod, names.CLIQUE), label(pod, names.REVISION)


def _has_slot_claims(case: Case, pod: Json) -> bool:
    return "volumeClaimTemplates" in case.scene.part("cliques", label(pod, names.CLIQUE))


def writers(case: Case) -> Findings:
    """A slot stays empty for as long as its old pod may still write to its volume."""
    stuck = (p for p in case.pods if objects.is_terminating(p) and _has_slot_claims(case, p))
    if down := sorted(filter(case.scene.is_down, set(map(node_of, stuck)))):
        taint = f"{OUT_OF_SERVICE}=nodeshutdown:NoExecute"
        yield fix(
            f"If {listed(down)} is really shut down, say so, which frees its volumes. The pod "
            "then needs another node that can attach them.",
            case.kubectl("taint", "node", *down, taint, namespace=""),
        )


def _of_container(case: Case, pod: Json, is_troubled: bool) -> Findings:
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
        yield advice(f"Correct the image of the clique {clique}, or its imagePullSecrets.")
        yield look("See what the registry says.", describe)
        return
    which = ["-c", status["name"]] if status else ["--all-containers"]
    which += ["--previous"] if status.get("restartCount") else []
    logs = case.kubectl("logs", name_of(pod), *which, "--tail=50")
    if not (case.gang and case.gang.spec.halt):
        patience = "If the pods are only slow to start, wait. If not, correct what holds them up."
        yield advice("Correct what makes the pods fail." if is_troubled else patience)
    yield look("See its events and its logs.", describe, logs)


def unfinished(case: Case) -> Findings:
    live = (pod for pod in case.pods if objects.is_live(pod))
    statuses = (c for pod in live for c in pod.get("status", {}).get("containerStatuses", ()))
    if done := sorted({c["name"] for c in statuses if "terminated" in c.get("state", {})}):
        patch = compact({"spec": {"completion": {"containers": done}}})
        command = case.kubectl("patch", "pcs", case.scene.name, "--type=merge", "-p", patch)
        yield fix(f"If the work is done once {listed(done)} has finished, tell gangop so.", command)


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
    yield advice("If the preflight fails or hangs, mend the node or the network that it names.")
    yield look("See what the preflight says.", logs)


def foreign_gates(case: Case) -> Findings:
    gated: dict[str, list[str]] = {}
    for pod in filter(objects.is_live, case.scene.pods()):
        for gate in objects.gates(pod):
            if gate != names.GATE:
                gated.setdefault(gate, []).append(name_of(pod))
    for gate, pods in gated.items():
        yield f"The gate {gate} is on {listed(pods, 3)}."
        if gate.startswith("kueue.x-k8s.io/"):
            named = (
                [case.details.name] if case.details.kind == "Workload" and case.details.name else []
            )
            command = case.kubectl("describe", "workloads.kueue.x-k8s.io", *named)
            yield advice("Free quota in its ClusterQueue, or have that raised.")
            yield look("See why Kueue grants no quota.", command)
            continue
        patch = compact({"spec": {"schedulingGates": [{"name": gate, "$patch": "delete"}]}})
        text = f"If no controller is going to lift {gate}, lift it yourself."
        yield fix(text, case.kubectl("patch", "pod", *pods, "-p", patch))


def terminating(case: Case) -> Findings:
    if victims := case.victims:
        whose = (f"{p['metadata']['namespace']}/{name_of(p)} on {node_of(p)}" for p in victims)
        yield f"Yet to leave: {listed(whose)}."
    if own := list(filter(objects.is_terminating, case.pods)):
        yield f"{counted(len(own), 'pod')} still terminating: {_named(own)}."
    leaving = [pod for pod in (*victims, *own) if objects.is_terminating(pod)]
    down = sorted(filter(case.scene.is_down, set(map(node_of, leaving))))
    overdue = [pod for pod in leaving if objects.gone_by(pod) < case.scene.now]
    yield from writers(case)
    if down:
        yield f"No pod can end on {listed(down)}, as long as that is NotReady."
        yield _bring_back(case, down)
    elif overdue:
        yield f"Past their grace period: {_named(overdue)}."
        yield advice("Find what keeps those pods: a finalizer, or their node's kubelet.")
    else:
        yield advice("Nothing is needed, as long as the pods end within their grace period.")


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
    yield advice("Mend the devices' driver. Its logs should say what is wrong.")
    yield look("See the devices' conditions.", claims)


def claims(case: Case) -> Findings:
    for words in list(dict.fromkeys(filter(None, (_warning(case, p) for p in case.pods))))[:2]:
        yield f"{words.rstrip('. ')}."
    yield advice("If this lasts, remove what keeps Kubernetes from making the pods' claims.")
    yield look("Look for a quota on claims.", case.kubectl("describe", "resourcequotas"))
