"""Why the scheduler does not bind pods. Lack of capacity is only one cause."""

import re

from gangop.api.schema import Json
from gangop.manifests import claims
from gangop.reports import capacity, census, objects, pod_causes
from gangop.reports.findings import Case, Findings, advice, look
from gangop.reports.objects import name_of, node_of
from gangop.reports.words import listed

# Taints and node affinity are left out. gangop pins a pod to one node, so the scheduler reports
# those for all the other nodes, whatever is wrong with that one.
_NO_CAPACITY = re.compile("Insufficient |Too many pods|cannot allocate all claims|free ports")
_RULES = {
    "anti-affinity rules": "podAntiAffinity, its own or that of the pods there",
    "pod affinity rules": "podAffinity",
    "topology spread constraints": "topologySpreadConstraints",
}
_VOLUMES = re.compile("persistentvolume|persistent volume|volume node affinity", re.IGNORECASE)


def inquire(case: Case) -> Findings:
    pods = [pod for pod in case.pods if objects.is_live(pod) and not node_of(pod)]
    if not pods:
        yield advice("Remove the cause that kept the pods from being scheduled.")
        return
    if (kind := case.details.kind or "").startswith(("queues.", "podgroups.")):
        yield look("See what its scheduler has.", case.kubectl("describe", kind))
        yield advice("Give its queue more room, or change the set's queue or requests.")
        return
    # After a timeout the pods are new, and only the gang's status has the scheduler's words.
    said = " ".join([case.details.component_message or "", *map(objects.trouble, pods)])
    if missing := _missing(case, pods, said):
        yield from _to_create(case, missing)
        return
    rules = [field for words, field in _RULES.items() if words in said]
    if rules:
        yield f"Nodes are ruled out by {' and by '.join(rules)}."
        yield advice("Relax that rule in the podSpec, or add nodes that meet it.")
    if volumes := _VOLUMES.search(said):
        yield advice("Make its volumes usable on the nodes that it may run on.")
        yield look("See what keeps its volumes from it.", case.kubectl("describe", "pvc"))
    if _NO_CAPACITY.search(said) or (not (rules or volumes) and _may_be_short(case)):
        yield from capacity.inquire(case)
    elif case.details.component_message and not (rules or volumes):
        yield advice("Remove the cause that the scheduler gives.")
    yield from _attempts(case, [pod for pod in pods if not objects.gates(pod)])


def unusable_claims(case: Case) -> Findings:
    """The details name an object only if the fit has found it missing or unusable."""
    kind, name = case.details.kind, case.details.name
    if not (kind and name):
        yield from pod_causes.claims(case)
        return
    absent = case.gang and "does not exist" in (case.gang.status.message or "")
    said = f'{kind.lower()} "{name}" not found' if absent else ""
    if missing := _missing(case, list(filter(objects.is_live, case.pods)), said):
        yield from _to_create(case, missing)
        return
    yield f"The operator last found the {kind} {name} {'missing' if absent else 'unusable'}."
    yield from pod_causes.writers(case)
    yield advice(f"Make the {kind} {name} usable, by removing the cause above.")
    yield look("See what there is, and its Events.", case.kubectl("describe", kind.lower()))


def _to_create(case: Case, missing: dict[tuple[str, str], list[str]]) -> Findings:
    for (kind, name), users in missing.items():
        yield f"There is no {kind} {name}, which is named by {listed(users, 3)}."
        yield advice(f"Create the {kind} {name}, or correct its name in the podSpec.")


def _may_be_short(case: Case) -> bool:
    count = census.take(case) if "Node" in case.scene.objects else None
    return count is not None and count.is_short


def _missing(case: Case, pods: list[Json], said: str) -> dict[tuple[str, str], list[str]]:
    scene, found = case.scene, dict[tuple[str, str], list[str]]()
    there = {k: set(map(name_of, scene.all(k))) for k in (claims.DEVICES, claims.VOLUME)}
    for pod in pods:
        # Only claims that the user named count. gangop itself creates those that it adds to a pod.
        own = {each[:2] for each in claims.named(scene.written_spec(pod))}
        for kind, name, _ in claims.named(pod["spec"]):
            unseen = kind in scene.objects and name not in there[kind]
            reported = kind not in scene.objects and f'{kind.lower()} "{name}" not found' in said
            if (kind, name) in own and (unseen or reported):
                found.setdefault((kind, name), []).append(name_of(pod))
    return found


def _attempts(case: Case, pods: list[Json]) -> Findings:
    if not pods:
        return
    scheduler = pods[0]["spec"].get("schedulerName", "default-scheduler")
    if refused := [pod for pod in pods if objects.trouble(pod)]:
        yield f"{scheduler} has refused {listed(map(name_of, refused), 3)}."
        describe = case.kubectl("describe", "pod", name_of(refused[0]))
        yield advice("Remove the cause that the scheduler gives.")
        yield look("See the scheduler's events.", describe)
    else:
        yield f"{scheduler} has not tried {listed(map(name_of, pods), 3)}."
        running = case.kubectl("get", "pods", namespace="kube-system")
        yield advice(f"Start {scheduler}, or correct the pods' schedulerName.")
        yield look("See whether it runs.", running)
