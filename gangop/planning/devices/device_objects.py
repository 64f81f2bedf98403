"""Keeps the claim templates, and the pool of virtual devices, that a set's pods need."""

import json
from collections.abc import Iterator

from gangop.api import names
from gangop.api.schema import Json
from gangop.api.status import Reason
from gangop.planning.devices import device_templates
from gangop.planning.devices.device_templates import KIND
from gangop.planning.model import owned
from gangop.planning.model.actions import Create, Delete, Write
from gangop.planning.model.owned import Unclaimable
from gangop.planning.model.records import CliqueSet
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Workload
from gangop.planning.scheduling import podgroups
from gangop.planning.spec import domain_scopes, sharing
from gangop.planning.spec.problems import Problem, at

DEVICES_PER_SLICE = 64
_API_VERSION = "resource.k8s.io/v1"
_CREATING = Wait(Reason.CREATING_PODS, "Creating what its pods' claims need.")


def problems(snapshot: Snapshot, owner: CliqueSet) -> Iterator[Problem]:
    """The fields of the set that need something which this cluster or its scheduler lacks."""
    spec, cliques = owner.spec, owner.parsed_cliques.values()
    in_domains = [clique.path for clique in cliques if domain_scopes.scope_of(clique.template)]
    shared = [path for path, _ in sharing.written(spec.template)]
    fields = [f"{clique.path}.devices" for clique in cliques if clique.template.devices]
    fields += ["spec.template.deviceReadiness.bindTogether"] * spec.binds_together
    if snapshot.claim_templates is None and (needing := fields + shared + in_domains):
        yield at(needing[0], f"needs {_API_VERSION}, which the cluster lacks: use Kubernetes 1.34.")
    if in_domains and names.COMPUTE_DOMAIN_CRD not in snapshot.installed:
        lack = f"the cluster lacks the CRD {names.COMPUTE_DOMAIN_CRD}"
        remedy = "install NVIDIA's DRA driver, or do not ask for one"
        yield at(in_domains[0], f"is to be in a ComputeDomain, but {lack}: {remedy}.")
    backends = podgroups.backends_of(snapshot, owner)
    if shared and any(backend.gates for backend in backends):
        yield at(shared[0], "makes named claims, which Kueue does not admit: use one or the other.")
    for clique in cliques if any(backend.gates for backend in backends) else ():
        for template in filter(
            None, map((snapshot.claim_templates or {}).get, clique.claim_templates)
        ):
            if field := _uncountable(json.loads(template.spec)):
                cause = (
                    f"the ResourceClaimTemplate {template.name}, whose {field} Kueue does not admit"
                )
                yield at(clique.path, f"claims {cause}: ask there for an exact count of one class.")
    if spec.binds_together and (other := next((b for b in backends if b.places), None)):
        yield Problem(
            f"bindTogether and the admission OnDemand need binding conditions, which {other.title} "
            "is not known to honour: use the default scheduler."
        )


def _uncountable(template: Json) -> str | None:
    for request in template.get("spec", {}).get("devices", {}).get("requests", ()):
        if "exactly" not in request:
            return "firstAvailable"
        if request["exactly"].get("allocationMode") == "All":
            return "allocationMode All"
    return None


def missing_templates(snapshot: Snapshot, owner: CliqueSet) -> Iterator[Create]:
    """Creates the target revision's templates, which has the API server check their selectors."""
    wanted = (clique.template.devices for clique in owner.parsed_cliques.values())
    bodies = (device_templates.for_devices(owner, devices) for devices in wanted if devices)
    for name, body in {body["metadata"]["name"]: body for body in bodies}.items():
        if snapshot.get_object(KIND, name) is None:
            yield Create(owner, KIND, body)


def writes(snapshot: Snapshot, workload: Workload) -> Iterator[Write | Unclaimable]:
    owner, wanted = workload.record, dict[str, Json]()
    for parsed in owner.parsed_cliques.values():
        if devices := parsed.template.devices:
            name = device_templates.name_of(owner, devices)
            wanted[name] = device_templates.for_devices(owner, devices)
    barrier, trouble = [], None
    if owner.spec.binds_together:
        barrier = [device_templates.barrier_name(owner)]
        wanted[barrier[0]] = device_templates.for_barrier(owner)
        yield from _virtual_devices(snapshot, workload)
        trouble = _lacks_gate(snapshot) or (_CREATING if not snapshot.virtual_slices else None)
    for clique in (clique for gang in workload.gangs for clique in gang.cliques):
        own = list(barrier)
        if clique.devices and clique.device_template:
            own.append(clique.device_template)
            if clique.device_template not in wanted:
                wanted[clique.device_template] = device_templates.for_devices(owner, clique.devices)
        waits = (_wait_for(snapshot, owner, name) for name in own)
        if wait := trouble or next(filter(None, waits), None):
            yield Unclaimable(clique, wait)
    for name, body in wanted.items():
        if not snapshot.get_object(KIND, name):
            yield Create(owner, KIND, body)
    # The dry run of a spec that is not accepted needs that spec's templates.
    unwanted = workload.observed.claim_templates.keys() - wanted.keys()
    if unwanted and not workload.problem:
        for name in unwanted.difference(*(pod.claim_templates for pod in workload.observed.pods)):
            if not workload.observed.claim_templates[name].deleting:
                yield Delete(owner, KIND, workload.observed.claim_templates[name])


def _wait_for(snapshot: Snapshot, owner: CliqueSet, name: str) -> Wait | None:
    stored = snapshot.get_object(KIND, name)
    if stored and (stored.deleting or stored.owner != owner.uid):
        return owned.in_the_way(KIND, stored)
    return None if stored else _CREATING


def _lacks_gate(snapshot: Snapshot) -> Wait | None:
    """Without the feature gate, the server drops the conditions from a slice."""
    if not (stripped := [name for name, kept in snapshot.virtual_slices.items() if not kept]):
        return None
    return Wait(
        Reason.FEATURE_UNAVAILABLE,
        "bindTogether needs the feature gate DRADeviceBindingConditions, which is off. Turn it "
        f"on in the API server and the scheduler, and delete the ResourceSlice {min(stripped)}.",
    )


def _virtual_devices(snapshot: Snapshot, workload: Workload) -> Iterator[Create]:
    """All sets share this pool. A pod keeps its device for life, so the pool has two for each."""
    owner, labels = workload.record, {names.MANAGED_BY: names.MANAGER}
    if not snapshot.get_object("DeviceClass", names.VIRTUAL_DRIVER):
        selectors = [{"cel": {"expression": f"device.driver == '{names.VIRTUAL_DRIVER}'"}}]
        meta = {"name": names.VIRTUAL_DRIVER, "labels": labels}
        head = {"apiVersion": _API_VERSION, "kind": "DeviceClass", "metadata": meta}
        yield Create(owner, "DeviceClass", head | {"spec": {"selectors": selectors}})
    conditions = {"bindingConditions": [names.GANG_READY]}
    conditions["bindingFailureConditions"] = ["gangop.io/gang-failed"]
    for number in range(1 + 2 * snapshot.virtual_users // DEVICES_PER_SLICE):
        if (name := f"{names.VIRTUAL_DRIVER}-{number}") not in snapshot.virtual_slices:
            spec = {
                "driver": names.VIRTUAL_DRIVER,
                "allNodes": True,
                "pool": {"name": f"gangs-{number}", "generation": 1, "resourceSliceCount": 1},
                "devices": [{"name": f"seat-{k}", **conditions} for k in range(DEVICES_PER_SLICE)],
            }
            head = {"apiVersion": _API_VERSION, "kind": "ResourceSlice"}
            body = head | {"metadata": {"name": name, "labels": labels}, "spec": spec}
            yield Create(owner, "ResourceSlice", body)
