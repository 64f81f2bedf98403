"""Rules on a spec that CEL cannot state. Each problem names its field and a remedy."""

import graphlib
import itertools
from collections.abc import Iterator

from gangop.api import names
from gangop.api.devices import MOST_DEVICES
from gangop.api.features import AutoScaling
from gangop.api.podcliqueset import PodCliqueSetSpec, SetTemplate
from gangop.api.schema import Json
from gangop.api.units import parse_duration
from gangop.placement.devices import CLASS_RESOURCE, TWINS
from gangop.placement.needs import HOSTNAME, REQUIRED
from gangop.planning.spec import barriers, sharing, topology_constraints, volume_templates
from gangop.planning.spec.problems import RECREATE, Problem, at

_CLIQUES = "spec.template.cliques"
_GROUPS = "spec.template.podCliqueScalingGroups"
_SET_BY_GANGOP = {
    "nodeName": "a pod with a node cannot be gated, so use nodeSelector or affinity",
    "hostname": "gangop gives each pod the hostname of its slot",
    "subdomain": "gangop sets it to the replica's headless Service",
}


def problems(spec: PodCliqueSetSpec) -> Iterator[Problem]:
    template = spec.template
    yield from _group_membership(template)
    yield from _start_order(template)
    yield from _clique_fields(template)
    yield from _hostname_clashes(template)
    yield from _autoscaling(template)
    yield from _completion(spec)
    yield from _named_members(spec)
    yield from topology_constraints.problems(spec)
    yield from sharing.problems(spec)
    yield from _devices(spec)
    yield from volume_templates.problems(template)


def _group_membership(template: SetTemplate) -> Iterator[Problem]:
    known = {clique.name for clique in template.cliques}
    homes: dict[str, str] = {}
    for position, group in enumerate(template.groups):
        path = f"{_GROUPS}[{position}].cliqueNames"
        for name in group.clique_names:
            if name not in known:
                yield at(path, f"has the unknown clique {name}: use a name from {_CLIQUES}.")
            elif name in homes:
                remedy = "put each clique in at most one group."
                where = f"which is already in the group {homes[name]}"
                yield at(path, f"repeats the clique {name}, {where}: {remedy}")
            homes.setdefault(name, group.name)


def _start_order(template: SetTemplate) -> Iterator[Problem]:
    after = {clique.name: clique.spec.starts_after or [] for clique in template.cliques}
    for position, clique in enumerate(template.cliques):
        for name in after[clique.name]:
            if name not in after:
                yield _unknown_clique(f"{_CLIQUES}[{position}].spec.startsAfter", name)
    for position, clique in enumerate(template.cliques):
        needed = [names.BARRIER] if template.starts_after(clique.name) or template.preflight else []
        if template.preflight or (template.device_readiness and template.device_readiness.wait_for):
            needed += [names.DEVICE_BARRIER, names.PREFLIGHT]
        for taken in (name for name in needed if barriers.clashes(clique.spec.pod_spec, name)):
            remedy = "but the start barrier needs that name: rename it."
            path = f"{_CLIQUES}[{position}].spec.podSpec"
            yield at(path, f"has a container or volume named {taken}, {remedy}")
    try:
        graphlib.TopologicalSorter(after).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        path = f"{_CLIQUES}[{list(after).index(cycle[0])}].spec.startsAfter"
        remedy = "remove one of these entries."
        yield at(path, f"makes a cycle, {' after '.join(cycle)}: {remedy}")


def _unknown_clique(path: str, name: str) -> Problem:
    return at(path, f"has the unknown clique {name}: use a name from {_CLIQUES}.")


def _autoscaling(template: SetTemplate) -> Iterator[Problem]:
    def bounds(path: str, config: AutoScaling, replicas: int, minimum: int) -> Iterator[Problem]:
        least = config.least(replicas, minimum)
        if least < minimum:
            remedy = "raise it. A minAvailable that is left out follows replicas."
            yield at(f"{path}.minReplicas", f"is {least}, below minAvailable {minimum}: {remedy}")
        if config.max_replicas < (needed := max(replicas, least)):
            remedy = f"raise it to at least {needed}."
            yield at(f"{path}.maxReplicas", f"is {config.max_replicas}: {remedy}")

    standalone = {clique.name for clique in template.standalone_cliques}
    for position, clique in enumerate(template.cliques):
        path, spec = f"{_CLIQUES}[{position}].spec.autoScalingConfig", clique.spec
        if spec.auto_scaling_config and clique.name not in standalone:
            yield at(path, "is on a clique of a group: remove it, and use the group's scaleConfig.")
        elif spec.auto_scaling_config:
            yield from bounds(path, spec.auto_scaling_config, spec.replicas, spec.minimum)
    for position, group in enumerate(template.groups):
        if group.scale_config:
            path = f"{_GROUPS}[{position}].scaleConfig"
            yield from bounds(path, group.scale_config, group.replicas, group.min_available)


def _completion(spec: PodCliqueSetSpec) -> Iterator[Problem]:
    positions = {clique.name: position for position, clique in enumerate(spec.template.cliques)}
    if spec.completion and not spec.deciding_cliques:
        remedy = "set restartPolicy to Never or OnFailure in its podSpec."
        yield at("spec.completion", f"needs a clique that can finish: {remedy}")
    for name in spec.deciding_cliques:
        if name not in positions:
            yield _unknown_clique("spec.completion.cliques", name)
        elif not spec.template.cliques[positions[name]].spec.can_finish:
            path = f"{_CLIQUES}[{positions[name]}].spec.podSpec.restartPolicy"
            remedy = "set it to Never or OnFailure."
            yield at(path, f"is Always, so {name} would never finish: {remedy}")


def _named_members(spec: PodCliqueSetSpec) -> Iterator[Problem]:
    """A misspelt name would match nothing, and so be noticed only once a run had failed."""
    kinds, known = ("containers", "initContainers"), dict[str, list[object]]()
    for clique in spec.template.cliques:
        known[clique.name] = [c.get("name") for c in barriers.entries(clique.spec.pod_spec, *kinds)]

    def unknown(path: str, containers: list[str] | None, among: list[object]) -> Iterator[Problem]:
        for name in (each for each in containers or () if each not in among):
            choices = ", ".join(dict.fromkeys(map(str, among)))
            yield at(path, f"has the unknown container {name}: use one of {choices}.")

    for position, rule in enumerate(spec.recovery.rules or ()):
        path = f"spec.template.recovery.rules[{position}]"
        if strangers := [name for name in rule.cliques or () if name not in known]:
            yield _unknown_clique(f"{path}.cliques", strangers[0])
        else:
            among = [name for clique in rule.cliques or known for name in known[clique]]
            yield from unknown(f"{path}.containers", rule.containers, among)
    if spec.completion:
        pods = (clique.spec.pod_spec for clique in spec.template.cliques)
        among = [c.get("name") for pod in pods for c in barriers.entries(pod, "containers")]
        yield from unknown("spec.completion.containers", spec.completion.containers, among)


def _devices(spec: PodCliqueSetSpec) -> Iterator[Problem]:
    template = spec.template
    for position, clique in enumerate(template.cliques):
        path, devices = f"{_CLIQUES}[{position}].devices", clique.devices
        nics = devices.nic.per_gpu if devices and devices.nic else 0
        if devices and devices.gpu.count * (1 + nics) > MOST_DEVICES:
            yield at(path, f"has over {MOST_DEVICES} devices: lower gpu.count or nic.perGPU.")
        containers = barriers.entries(clique.spec.pod_spec, "containers", "initContainers")
        known = [container.get("name") for container in containers]
        if clique.gpu_share:
            path = f"{_CLIQUES}[{position}].gpuShare"
            if devices or _asks_for_whole_gpus(containers, clique.gpu_share.device_class_name):
                yield at(path, "is beside whole GPUs, in devices or in a container: drop one.")
            for field in _rules_against_sharing(clique.spec.pod_spec):
                remedy = "use topologyConstraint, or anti-affinity by kubernetes.io/hostname."
                pins = f"pins each pod to its GPU, which podSpec.{field} could contradict"
                yield at(path, f"{pins}: {remedy}")
        asker = clique.gpu_share or devices
        for name in (asker and asker.containers) or ():
            if name not in known:
                remedy = "use one of its podSpec."
                yield at(f"{path}.containers", f"has the unknown container {name}: {remedy}")
    claims = any(c.devices or c.spec.pod_spec.get("resourceClaims") for c in template.cliques)
    if spec.device_readiness.wait_for and not (claims or any(sharing.written(template))):
        yield at("spec.template.deviceReadiness.waitFor", "needs devices: add some, or remove it.")
    if parse_duration(spec.binding_timeout) > parse_duration("10m"):
        yield at("spec.template.deviceReadiness.timeout", "is past the scheduler's 10m: lower it.")
    if template.preflight is not None:
        path, env = "spec.template.preflight", template.preflight.get("env") or []
        if not template.preflight.get("image"):
            yield at(f"{path}.image", "is required: add it.")
        if "restartPolicy" in template.preflight:
            yield at(f"{path}.restartPolicy", "would keep it from ending: remove it.")
        if not (isinstance(env, list) and all(isinstance(e, dict) and "name" in e for e in env)):
            yield at(f"{path}.env", "must be a list of entries that each have a name.")


def _rules_against_sharing(spec: Json) -> Iterator[str]:
    """The podSpec's required scheduling rules that are ignored when a shared GPU is chosen."""
    affinity = barriers.part(spec, "affinity")
    if barriers.entries(barriers.part(affinity, "podAffinity"), REQUIRED):
        yield "affinity.podAffinity"
    apart = barriers.entries(barriers.part(affinity, "podAntiAffinity"), REQUIRED)
    if any(term.get("topologyKey") != HOSTNAME for term in apart):
        yield "affinity.podAntiAffinity"
    spreads = barriers.entries(spec, "topologySpreadConstraints")
    if any(each.get("whenUnsatisfiable") != "ScheduleAnyway" for each in spreads):
        yield "topologySpreadConstraints"


def _asks_for_whole_gpus(containers: list[Json], device_class: str) -> bool:
    whole = {*TWINS, CLASS_RESOURCE + device_class}
    resources = (barriers.part(container, "resources") for container in containers)
    bounds = (barriers.part(each, bound) for each in resources for bound in ("limits", "requests"))
    return any(str(amounts.get(name, 0)) != "0" for amounts in bounds for name in whole)


def _clique_fields(template: SetTemplate) -> Iterator[Problem]:
    roles: set[str | None] = set()
    schedulers: list[str] = []
    for position, clique in enumerate(template.cliques):
        path, pod_spec = f"{_CLIQUES}[{position}]", clique.spec.pod_spec
        if (role := clique.spec.role_name) and role in roles:
            yield at(f"{path}.spec.roleName", f"repeats {role}: {RECREATE} with unique roles.")
        roles.add(role)
        for field, why in _SET_BY_GANGOP.items():
            if pod_spec.get(field):
                yield at(f"{path}.spec.podSpec.{field}", f"cannot be set: {why}. Remove it.")
        for key in clique.labels or {}:
            if key.startswith(f"{names.GROUP}/"):
                yield at(f"{path}.labels", f"has {key}, but that prefix is gangop's: use another.")
        schedulers.append(pod_spec.get("schedulerName") or "default-scheduler")
        if schedulers[-1] != schedulers[0]:
            differs = f"is {schedulers[-1]}, but the first clique has {schedulers[0]}"
            remedy = "give all cliques the same scheduler."
            yield at(f"{path}.spec.podSpec.schedulerName", f"{differs}: {remedy}")


def _hostname_clashes(template: SetTemplate) -> Iterator[Problem]:
    """Finds names such as the clique `g-0-c` beside the clique `c` in the group `g`."""
    prefixes = {name: f"{g.name}-<j>-" for g in template.groups for name in g.clique_names}
    patterns = [(prefixes.get(c.name, "") + c.name).split("-") for c in template.cliques]
    for first, second in itertools.combinations(patterns, 2):
        if len(first) == len(second) and all(map(_may_be_equal, first, second)):
            both = f"by {'-'.join(first)} and {'-'.join(second)}"
            remedy = "rename one of them."
            yield at(_CLIQUES, f"and {_GROUPS} give two pods one hostname, {both}: {remedy}")


def _may_be_equal(first: str, second: str) -> bool:
    return first == second or ("<j>" in (first, second) and (first.isdigit() or second.isdigit()))
