"""Waits whose cause is in a ComputeDomain, a claim template or a topology."""

import shlex

from gangop.api import names
from gangop.manifests.documents import dig
from gangop.reports import data_loss, objects, scaling_in
from gangop.reports.findings import Case, Findings, Rank, advice, compact, fix, look
from gangop.reports.objects import label, name_of, node_of
from gangop.reports.words import listed


def unjoined(case: Case) -> Findings:
    nodes = [node_of(p) for p in case.pods if node_of(p) and objects.in_compute_domain(p)]
    for name in [each.name for each in case.gang.compute_domains] if case.gang else ():
        if domain := case.scene.get("ComputeDomain", name):
            joined = {n["name"]: n.get("status") for n in dig(domain, "status", "nodes") or ()}
            if absent := [node for node in nodes if node not in joined]:
                yield f"Yet to join {name}: {listed(absent)}."
            if unready := [node for node, state in joined.items() if state not in (None, "Ready")]:
                yield f"The IMEX daemon of {name} is not ready on {listed(unready)}."
    selector = "resource.nvidia.com/computeDomain"
    daemons = case.kubectl("get", "pods", "-A", "-o", "wide", "-l", selector, namespace="")
    domains = case.kubectl("describe", "computedomains")
    yield advice("Get NVIDIA's DRA driver working: its controller, and its daemon on each node.")
    yield look("See the domain, and the driver's daemons.", domains, daemons)


def unsatisfiable(case: Case) -> Findings:
    name, size = case.details.name or "", case.details.num_nodes
    if size is not None and (domain := case.scene.get("ComputeDomain", name)):
        kept = {k: v for k, v in domain["metadata"].items() if k in ("name", "labels")}
        body = {key: domain[key] for key in ("apiVersion", "kind")}
        body |= {"metadata": kept, "spec": domain["spec"] | {"numNodes": size}}
        yield fix(
            f"Make {name} again with {size} nodes, as its numNodes cannot be changed.",
            case.kubectl("delete", "computedomain", name),
            f"printf %s {shlex.quote(compact(body))} | {case.kubectl('create', '-f', '-')}",
        )
    yield advice("Scale the set so that it has exactly numNodes pods in the ComputeDomain.")
    yield from _override(case)


def _override(case: Case) -> Findings:
    """Offered unless the driver has itself shown that it blocks."""
    domains = case.gang.compute_domains if case.gang else case.scene.status.compute_domains
    blocking = (each for each in domains or () if each.blocking or each.mode == "Blocking")
    sources = {each.mode_source for each in blocking}
    if sources - {"Deployment", "DaemonPods"}:
        patch = case.patch("pcs", case.scene.name, {"computeDomainMode": "NonBlocking"})
        text = "If your NVIDIA driver starts pods before their domain is full, tell gangop so."
        yield fix(text, patch, rank=Rank.LAST_RESORT)


def full(case: Case) -> Findings:
    members = (p for p in case.scene.all("Pod") if objects.in_compute_domain(p) and node_of(p))
    if gangs := [label(pod, names.GANG) or name_of(pod) for pod in members]:
        yield f"In ComputeDomains of this namespace: {listed(gangs, 6)}."
    yield advice("Give these pods another ComputeDomain, or make theirs again with more nodes.")
    yield from scaling_in.offer(case)
    yield from _override(case)


def resized(case: Case) -> Findings:
    text = "If the cluster has room for them all, restart every pod in a domain of the new size."
    yield fix(text, *case.restart)
    yield from _override(case)


def claim_template(case: Case) -> Findings:
    if "ResourceClaimTemplate" in case.scene.objects:
        there = listed(map(name_of, case.scene.all("ResourceClaimTemplate")), 6) or "none"
        yield f"Of ResourceClaimTemplates, the namespace {case.scene.namespace} has {there}."
    yield advice("Create the template or its ComputeDomain, or correct its name in the set.")


def topology(case: Case) -> Findings:
    scene = case.scene
    if not case.details.topology_level:
        return
    if key := case.details.node_label:
        nodes = filter(None, (scene.get("Node", node_of(pod)) for pod in case.pods))
        if bare := [name_of(node) for node in nodes if not label(node, key)]:
            yield f"Without the label {key}: {listed(bare)}."
        labels = case.kubectl("get", "nodes", f"--label-columns={key}", namespace="")
        yield advice("Put the label back on those nodes, with the value that it had.")
        yield look("See its value on the other nodes.", labels)
    elif scene.topology_name and scene.get("ClusterTopologyBinding", scene.topology_name):
        level, binding = case.details.topology_level, scene.topology_name
        yield advice(f"Add the level {level}, with its node label, to the binding {binding}.")
    else:
        if there := listed(map(name_of, scene.all("ClusterTopologyBinding"))):
            yield f"The cluster has the ClusterTopologyBinding {there}."
        loss = data_loss.if_deleted(scene)
        yield advice(f"Create the binding, or create the set again with a level that exists.{loss}")
