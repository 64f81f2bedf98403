"""Waits whose cause is in a ComputeDomain, a claim template or a topology."""

import shlex

from gangop.api import names
from gangop.manifests.documents import dig
from gangop.reports import objects
from gangop.reports.findings import Case, Findings, compact, fix, look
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
    yield look("See the domain, and the driver's daemons.", domains, daemons)


def unsatisfiable(case: Case) -> Findings:
    name, size = case.details.name or "", case.details.num_nodes
    if size is not None and (domain := case.scene.get("ComputeDomain", name)):
        kept = {k: v for k, v in domain["metadata"].items() if k in ("name", "labels")}
        body = {key: domain[key] for key in ("apiVersion", "kind")}
        body |= {"metadata": kept, "spec": domain["spec"] | {"numNodes": size}}
        yield fix(
            f"Make {name} again with {size} nodes, as its size cannot be changed.",
            case.kubectl("delete", "computedomain", name),
            f"printf %s {shlex.quote(compact(body))} | {case.kubectl('create', '-f', '-')}",
        )
    yield fix("Scale the set until its pods make the domain's number.", case.edit)
    patch = case.patch("pcs", case.scene.name, {"computeDomainMode": "NonBlocking"})
    yield fix("If the driver does not hold pods until the domain is full, say so.", patch)


def full(case: Case) -> Findings:
    members = (p for p in case.scene.all("Pod") if objects.in_compute_domain(p) and node_of(p))
    if gangs := [label(pod, names.GANG) or name_of(pod) for pod in members]:
        yield f"In ComputeDomains of this namespace: {listed(gangs, 6)}."
    if case.gang and case.gang.spec.base_gang:
        first = case.gang.spec.cliques[0]
        yield fix(f"Scale {first.group} back to {first.group_replica}.", case.scale_away(case.gang))
    yield fix("Scale down to what the domain takes, or give these pods another.", case.edit)


def resized(case: Case) -> Findings:
    suspend, resume = case.gangop("suspend"), case.gangop("resume")
    owner = f"pcs/{case.scene.name}"
    wait = case.kubectl("wait", owner, "--for=condition=Suspended", "--timeout=10m")
    yield fix("Restart every pod, in a domain of the new size.", suspend, wait, resume)


def claim_template(case: Case) -> Findings:
    if "ResourceClaimTemplate" in case.scene.objects:
        there = listed(map(name_of, case.scene.all("ResourceClaimTemplate")), 6) or "none"
        yield f"Of ResourceClaimTemplates, the namespace {case.scene.namespace} has {there}."
    yield fix("Create it or its ComputeDomain, or correct the name in the set.", case.edit)


def topology(case: Case) -> Findings:
    scene = case.scene
    if not case.details.topology_level:
        return
    if key := case.details.node_label:
        nodes = filter(None, (scene.get("Node", node_of(pod)) for pod in case.pods))
        if bare := [name_of(node) for node in nodes if not label(node, key)]:
            yield f"Without the label {key}: {listed(bare)}."
        labels = case.kubectl("get", "nodes", f"--label-columns={key}", namespace="")
        yield look("Put the label back, with the value that it had.", labels)
    elif scene.topology_name and scene.get("ClusterTopologyBinding", scene.topology_name):
        edit = case.kubectl("edit", "clustertopologybinding", scene.topology_name, namespace="")
        yield fix("Add the level.", edit)
    else:
        if there := listed(map(name_of, scene.all("ClusterTopologyBinding"))):
            yield f"The cluster has the ClusterTopologyBinding {there}."
        fields = case.kubectl("explain", "clustertopologybinding.spec.levels", namespace="")
        yield look("Create the binding, or create the set again with a level that exists.", fields)
