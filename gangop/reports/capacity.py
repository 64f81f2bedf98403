"""Why a gang does not fit, node by node, and the least that would free enough capacity."""

import difflib
from collections.abc import Iterator, Sequence

from gangop.api import names
from gangop.api.schema import Json
from gangop.placement import needs
from gangop.placement.needs import MILLI
from gangop.placement.nodes import CORDON
from gangop.placement.selectors import Taint
from gangop.reports import census, objects
from gangop.reports.census import Count, NodeFit
from gangop.reports.findings import Case, Findings, Remedy, compact, fix, look
from gangop.reports.objects import label, name_of
from gangop.reports.scene import BOUND_PODS
from gangop.reports.words import counted, listed

MOST_CAUSES = 8


def inquire(case: Case) -> Findings:
    scene = case.scene
    if "Node" not in scene.objects:
        yield "You may not list nodes, so none can be named here."
        yield look("Ask someone who may to run this.", case.gangop("explain"))
        return
    if (count := census.take(case)) is None:
        yield look("See which nodes there are.", case.kubectl("get", "nodes", namespace=""))
        return
    labels = case.kubectl("get", "nodes", "--show-labels", namespace="")
    if not count.domains:
        key = count.scope.key
        yield f"No node has the label {key}." if key else "The cluster has no nodes."
        yield look("Add nodes, or label those that there are.", labels)
        return
    if unknown := list(_unknown_resources(case, count)):
        yield from unknown
        return
    best, *others = count.ranking
    fits, needed, free = count.domains[best], len(count.pods), count.capacity(best)
    place = f"{count.scope.level} domain {best}" if best else "cluster"
    peers = ", where its peers are," if count.has_bound_peers else ""
    if count.is_short:
        yield f"The {place}{peers} has capacity for {free} of the {counted(needed, 'pod')}."
    else:
        yield from _uncounted(case, place, fits)
    causes: dict[str, list[str]] = {}
    for fit in fits:
        if words := _state(count, fit):
            causes.setdefault(words, []).append(fit.node.name)
    for words, nodes in list(causes.items())[:MOST_CAUSES]:
        yield f"{listed(nodes)} {'is' if len(nodes) == 1 else 'are'} {words}."
    if rest := [node for nodes in list(causes.values())[MOST_CAUSES:] for node in nodes]:
        yield f"{counted(len(rest), 'more node')} cannot be used either."
    if others:
        yield f"Of the others, {listed(f'{name} has {count.capacity(name)}' for name in others)}."
    if BOUND_PODS not in scene.objects:
        yield "You may not list the pods of other namespaces, so what they hold is not counted."
    if uncounted := count.uncounted:
        yield f"This count leaves out its {listed(uncounted, 4)}, which the gang's message covers."
        yield look("See which nodes meet those.", labels)
    # With such rules, stopping the pods on these nodes might gain nothing.
    lacking = needed - free if count.is_short and not uncounted else None
    if remedy := _free_capacity(case, fits, lacking):
        yield remedy
    if count.is_short:
        yield from _ask_for_less(case, count, free)
        if all(fit.unselected for fit in fits):
            yield fix("Correct the nodeSelector or the affinity.", labels, case.edit)
        elif not any(fit.if_empty for fit in fits):
            yield fix("No node could take such a pod: lower its requests.", case.edit)
        yield look(f"Add nodes for {counted(needed - free, 'more pod')} to the {place}.")


def _unknown_resources(case: Case, count: Count) -> Findings:
    scene = case.scene
    amounts = (needs.amounts(n.get("status", {}).get("allocatable")) for n in scene.all("Node"))
    offered = {name for each in amounts for name, amount in each.items() if amount}
    for each in scene.all("DeviceClass"):  # DRA serves these, so no node lists them.
        offered.add(f"deviceclass.resource.kubernetes.io/{name_of(each)}")
        offered.add(each.get("spec", {}).get("extendedResourceName", ""))
    unknown = [name for name, n in count.shape.requests.resources if n and name not in offered]
    for name in unknown:
        near = difflib.get_close_matches(name, offered, 1, 0.8)
        yield f"No node has the resource {name}." + (f" Is {near[0]} meant?" if near else "")
    if unknown:
        yield fix("Correct the resource's name in the podSpec.", case.edit)
        nodes = case.kubectl("describe", "nodes", namespace="")
        yield look("If it is right, add nodes that have it, or start its device plugin.", nodes)


def _uncounted(case: Case, place: str, fits: Sequence[NodeFit]) -> Findings:
    yield (
        f"By requests, selectors and taints alone, the {place} has capacity. That leaves "
        "DRA devices, rules about other pods, volumes, and capacity that is kept for another gang."
    )
    nodes = {fit.node.name for fit in fits}
    pods = case.scene.bound_pods
    users = [p for p in pods if objects.node_of(p) in nodes and p["spec"].get("resourceClaims")]
    if users:
        yield f"Devices there are claimed by {listed(map(_workload, users))}."
    everything = case.kubectl("get", "podgangs,resourceclaims", "-A", namespace="")
    yield look("See who else waits, and who has the devices.", everything)


def _state(count: Count, fit: NodeFit) -> str:
    if fit.unselected:
        selector = count.pods[0]["spec"].get("nodeSelector") or {}
        unmet = [f"{k}={v}" for k, v in selector.items() if fit.node.labels.get(k) != v]
        return f"without the label {listed(unmet)}" if unmet else "outside its node affinity"
    if lacking := count.shape.node_constraints.features - fit.node.features:
        return f"without the feature {listed(sorted(lacking))}"
    if not fit.if_empty:
        requests = sorted(count.shape.requests.resources, key=lambda each: "/" not in each[0])
        for name, amount in requests:
            if (has := fit.node.allocatable.get(name, 0)) < amount:
                return f"too small, with {_amount(name, has)} of {_amount(name, amount)} {name}"
        return "too small, beside the DaemonSets' pods"
    parts = ["cordoned" if t == CORDON else f"tainted {t.key}:{t.effect}" for t in fit.untolerated]
    if fit.occupants:
        parts.append(f"held by {listed(map(_workload, fit.occupants), 3)}")
    return " and ".join(parts)


def _amount(resource: str, thousandths: int) -> str:
    value = thousandths / MILLI
    in_bytes = resource.startswith(("memory", "ephemeral-storage", "hugepages-"))
    return f"{value / 2**30:.5g}Gi" if in_bytes else f"{value:.10g}"


def _owner(pod: Json) -> tuple[str, str]:
    owners = (each for each in pod["metadata"].get("ownerReferences", ()) if each.get("controller"))
    return next(((each["kind"], each["name"]) for each in owners), ("pod", name_of(pod)))


def _workload(pod: Json) -> str:
    kind, name = _owner(pod)
    return f"the {kind} {pod['metadata']['namespace']}/{name}"


def _is_condition(taint: Taint) -> bool:
    """Removing such a taint is no remedy: Kubernetes puts it back while the node is unhealthy."""
    return taint != CORDON and taint.key.startswith("node.kubernetes.io/")


def _free_capacity(case: Case, fits: Sequence[NodeFit], lacking: int | None) -> Remedy | None:
    """The least harmful steps that free enough. If it is not known how much, it only uncordons."""
    usable = [fit for fit in fits if not any(map(_is_condition, fit.untolerated))]
    closed = [fit for fit in usable if fit.untolerated and fit.if_open]
    closed.sort(key=lambda fit: fit.untolerated != (CORDON,))
    if lacking is None:
        steps = [(fit, False) for fit in closed if fit.untolerated == (CORDON,)]
    else:
        held = [s for s in usable if s.occupants and all(_eviction(case, p) for p in s.occupants)]
        held.sort(key=lambda f: (len(f.untolerated), len(f.occupants), _workload(f.occupants[0])))
        steps = [*((fit, False) for fit in closed), *((fit, True) for fit in held)]
    gains: dict[str, int] = {}
    opened: dict[str, NodeFit] = {}
    stopped: list[Json] = []
    for fit, evicts in steps:
        if lacking is not None and sum(gains.values()) >= lacking:
            break
        gains[fit.node.name] = (fit.if_empty if evicts else fit.if_open) - fit.capacity
        opened[fit.node.name] = fit
        stopped += fit.occupants if evicts else ()
    if not gains or sum(gains.values()) < (lacking or 0):
        return None
    cordoned = [name for name, fit in opened.items() if CORDON in fit.untolerated]
    tainted = [(name, t) for name, fit in opened.items() for t in fit.untolerated if t != CORDON]
    commands = [case.kubectl("uncordon", *cordoned, namespace="")] if cordoned else []
    for name, taint in tainted:
        removal = f"{taint.key}:{taint.effect}-"
        commands.append(case.kubectl("taint", "node", name, removal, namespace=""))
    commands += dict.fromkeys(filter(None, (_eviction(case, pod) for pod in stopped)))
    untainted, workloads = [name for name, _ in tainted], list(map(_workload, stopped))
    targets = {"uncordon": cordoned, "untaint": untainted, "stop": workloads}
    actions = [f"{verb} {listed(whom)}" for verb, whom in targets.items() if whom]
    care = "if that work can wait" if stopped else "if what closed them is over"
    care = care.replace("them", "it") if len(opened) == 1 else care
    text = ", and ".join(actions)
    outcome = "" if lacking is None else " That frees enough capacity."
    return fix(f"{text[0].upper()}{text[1:]}, {care}.{outcome}", *commands)


def _eviction(case: Case, pod: Json) -> str | None:
    """The command that stops a pod. None if it would only come back, or is the set's own."""
    (kind, name), namespace = _owner(pod), pod["metadata"]["namespace"]
    # Whoever makes a pod chooses its owner's name, which must not pass for a flag.
    if name.startswith("-"):
        return None
    if kind == "PodCliqueSet":
        own = (namespace, name) == (case.scene.namespace, case.scene.name)
        return None if own else case.command("gangop", "suspend", name, namespace=namespace)
    if kind == "Job":
        patch = compact({"spec": {"suspend": True}})
        return case.kubectl("patch", "job", name, "-p", patch, namespace=namespace)
    if kind == "ReplicaSet" and (suffix := label(pod, "pod-template-hash")):
        kind, name = "Deployment", name.removesuffix(f"-{suffix}")
    if kind in ("Deployment", "ReplicaSet", "StatefulSet"):
        return case.kubectl("scale", kind.lower(), name, "--replicas=0", namespace=namespace)
    return case.kubectl("delete", "pod", name, namespace=namespace) if kind == "pod" else None


def _ask_for_less(case: Case, count: Count, free: int) -> Iterator[Remedy]:
    gang, scene = case.gang, case.scene
    if gang is None or any(each.blocking for each in gang.compute_domains):
        return
    replica = names.join(scene.name, gang.spec.set_replica)
    first = gang.spec.cliques[0]
    if gang.spec.base_gang:
        scale = case.scale_away(gang)
        yield fix(f"Ask for less: scale {first.group} to {first.group_replica}.", scale)
        return
    cliques = {objects.clique_of(pod) for pod in count.pods}
    clique = next((c for c in gang.spec.cliques if not c.group and {c.name} == cliques), None)
    if clique is None:
        return
    pods = [p for p in case.pods if objects.clique_of(p) == clique.name and objects.is_live(p)]
    size = free + sum(bool(objects.node_of(pod)) for pod in pods)
    text = f"Ask for less: run {clique.name} with {counted(size, 'pod')}."
    written = scene.part("cliques", clique.name)
    if size >= clique.min_available:
        scale_target = f"pclq/{names.join(replica, clique.name)}"
        yield fix(text, case.kubectl("scale", scale_target, f"--replicas={size}"))
    elif size and written and "minAvailable" not in written["spec"]:
        path = f"/spec/template/cliques/{scene.template['cliques'].index(written)}/spec/replicas"
        patch = compact([{"op": "replace", "path": path, "value": size}])
        yield fix(text, case.kubectl("patch", "pcs", scene.name, "--type=json", "-p", patch))
