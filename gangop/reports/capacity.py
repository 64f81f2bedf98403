"""Why a gang does not fit, node by node."""

import difflib
from collections.abc import Iterator, Sequence

from gangop.placement import needs
from gangop.placement.needs import MILLI
from gangop.placement.nodes import CORDON
from gangop.reports import census, freeing, objects, rollout_causes, scaling_in
from gangop.reports.census import Count, NodeFit
from gangop.reports.findings import Case, Findings, advice, look
from gangop.reports.objects import name_of, workload_of
from gangop.reports.scene import BOUND_PODS
from gangop.reports.words import counted, listed, natural

MOST_CAUSES = 8


def inquire(case: Case) -> Findings:
    if "Node" not in case.scene.objects:
        yield "You may not list nodes, so none can be named here."
        if case.details.needs_larger_nodes:
            yield advice("Lower the pods' requests, or ask an administrator for larger nodes.")
        else:
            yield advice("Ask the cluster's administrator to add nodes, or to free some.")
    elif count := census.take(case):
        yield from _of_count(case, count)
        yield from _kept(case, count)
    else:
        yield advice("If it still finds no room when it next tries, add nodes or free some.")
    if not any(each.blocking for each in (case.gang.compute_domains if case.gang else ())):
        yield from scaling_in.offer(case)


def _kept(case: Case, count: Count) -> Iterator[str]:
    gated = (pod for pod in case.pods if objects.is_live(pod) and objects.gates(pod))
    nodes = {pod.get("status", {}).get("nominatedNodeName") for pod in gated} - {None, ""}
    if not nodes:
        return
    there = [fit for each in count.domains.values() for fit in each if fit.node.name in nodes]
    users = listed((workload_of(pod) for fit in there for pod in fit.occupants), 3)
    still = f", still used by {users}" if users else ""
    yield f"Kept for it: {listed(sorted(nodes, key=natural))}{still}."


def _of_count(case: Case, count: Count) -> Findings:
    if not count.domains:
        key = count.scope.key
        yield f"No node has the label {key}." if key else "The cluster has no nodes."
        yield advice(f"Give the nodes the label {key}." if key else "Add nodes.")
    elif unknown := list(_unknown_resources(case, count)):
        yield from unknown
    elif count.segment_size:
        yield from _of_segments(case, count)
    else:
        yield from _of_domain(case, count)


def _of_domain(case: Case, count: Count) -> Findings:
    best, *others = count.ranking
    fits, needed, free = count.domains[best], len(count.pods), count.capacity(best)
    place = f"{count.scope.level} domain {best}" if best else "cluster"
    peers = ", where its peers are," if count.has_bound_peers else ""
    if own := count.scope.indices:
        peers = f", where the rest of the segment of pods {own[0]} to {own[-1]} is,"
    if not count.is_short:
        yield from _uncounted(case, place, fits)
    elif needed == 1:
        yield f"The {place}{peers} has no room for the pod that waits."
    else:
        yield f"The {place}{peers} has capacity for {free} of the {needed} pods."
    yield from _causes(case, count, fits)
    if others:
        rest = listed(f"{name} has room for {count.capacity(name)}" for name in others)
        yield f"Of the other {count.scope.level} domains, {rest}."
    yield from _caveats(case, count)
    if count.is_short and (unfit := list(_if_no_node_suits(case, count))):
        yield from unfit
        return
    gaps = [(count.domains[name], max(needed - count.capacity(name), 1)) for name in count.ranking]
    cheapest = freeing.curable(case, gaps) if count.is_short else []
    yield from _make_room(case, count, (cheapest or gaps)[:1])
    if count.is_short:
        yield advice(f"Add nodes for at least {counted(needed - free, 'more pod')} to the {place}.")
    else:
        yield advice("Add nodes that have what the cause above names, or free some.")


def _of_segments(case: Case, count: Count) -> Findings:
    (found, needed), size, level = count.segments, count.segment_size, count.scope.level
    order = sorted(count.domains, key=count.capacity, reverse=True)
    yield (
        f"The {count.within or 'cluster'} has capacity for {found} of the "
        f"{counted(needed, 'segment')} of {counted(size, 'pod')}. Of its {level} domains, "
        f"{listed((f'{name} has {count.capacity(name)}' for name in order), MOST_CAUSES)}."
    )
    yield from _causes(case, count, [fit for name in order for fit in count.domains[name]])
    yield from _caveats(case, count)
    if unfit := list(_if_no_node_suits(case, count)):
        yield from unfit
        return
    lacking = {name: size - count.capacity(name) % size for name in order}
    nearest = sorted(order, key=lacking.__getitem__)
    shortages = ((count.domains[name], lacking[name]) for name in nearest)
    curable = freeing.curable(case, shortages)
    yield from _make_room(case, count, curable[: needed - found], len(curable) >= needed - found)
    pods = counted(lacking[nearest[0]], "more pod")
    yield advice(f"For one more segment, add nodes for {pods} to the {level} domain {nearest[0]}.")


def _if_no_node_suits(case: Case, count: Count) -> Findings:
    """Then neither freeing nodes nor adding more of the same would help."""
    fits = [fit for each in count.domains.values() for fit in each]
    if all(fit.unselected for fit in fits):
        yield advice("Correct the pods' nodeSelector or node affinity, or label nodes to match.")
        yield look("See the nodes' labels.", _labels(case))
    elif not any(fit.if_empty for fit in fits):
        yield "None of the nodes that it may run on could take such a pod, even if empty."
        yield advice("Lower the pods' requests, or add nodes that are large enough.")


def _make_room(
    case: Case, count: Count, shortages: Sequence[freeing.Shortage], is_all: bool = True
) -> Findings:
    fits = [fit for each in count.domains.values() for fit in each]
    exact = is_all and count.is_short and not count.uncounted
    if remedy := freeing.remedy(case, shortages, fits, exact=exact, moves=count.elsewhere):
        yield remedy
    yield from rollout_causes.without_surge(case)
    if down := [f.node.name for f in fits if f.if_empty and case.scene.is_down(f.node.name)]:
        yield advice(f"Bring {listed(down)} back into service.")


def _labels(case: Case) -> str:
    return case.kubectl("get", "nodes", "--show-labels", namespace="")


def _causes(case: Case, count: Count, fits: Sequence[NodeFit]) -> Iterator[str]:
    causes: dict[str, list[str]] = {}
    for fit in fits:
        is_down = case.scene.is_down(fit.node.name) and fit.if_empty and not fit.capacity
        if words := "NotReady" if is_down else _state(count, fit):
            causes.setdefault(words, []).append(fit.node.name)
    for words, nodes in list(causes.items())[:MOST_CAUSES]:
        yield f"{listed(nodes)} {'is' if len(nodes) == 1 else 'are'} {words}."
    if rest := [node for nodes in list(causes.values())[MOST_CAUSES:] for node in nodes]:
        yield f"{counted(len(rest), 'more node')} cannot be used either."


def _caveats(case: Case, count: Count) -> Findings:
    if BOUND_PODS not in case.scene.objects:
        yield "You may not list the pods of other namespaces, so what they use is not counted."
    if uncounted := count.uncounted:
        yield f"This count leaves out its {listed(uncounted, 4)}, which the gang's message covers."
        yield look("See which nodes meet those.", _labels(case))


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
        yield advice("Correct the resource's name in the podSpec.")
        yield advice("If the name is right, add nodes that have it, or start its device plugin.")


def _uncounted(case: Case, place: str, fits: Sequence[NodeFit]) -> Findings:
    yield (
        f"By requests, selectors and taints alone, the {place} has room. So the cause is in DRA "
        "devices, volumes or rules about other pods, or the room is kept for another gang."
    )
    nodes = {fit.node.name for fit in fits}
    pods = case.scene.bound_pods
    users = [p for p in pods if objects.node_of(p) in nodes and p["spec"].get("resourceClaims")]
    if users:
        yield f"Devices there are claimed by {listed(map(workload_of, users))}."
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
        parts.append(f"used by {listed(map(workload_of, fit.occupants), 3)}")
    return " and ".join(parts)


def _amount(resource: str, thousandths: int) -> str:
    value = thousandths / MILLI
    in_bytes = resource.startswith(("memory", "ephemeral-storage", "hugepages-"))
    return f"{value / 2**30:.5g}Gi" if in_bytes else f"{value:.10g}"
