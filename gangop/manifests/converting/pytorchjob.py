"""The PyTorchJob of Kubeflow's Training Operator. Master and Worker each become a clique."""

import re
from functools import partial

from gangop.api import crds, names
from gangop.api.schema import Json
from gangop.manifests.converting import (
    cliques,
    hosts,
    kept_labels,
    runs,
    schedulers,
    shapes,
    torchrun,
)
from gangop.manifests.converting.draft import Draft, PodLabels, Renaming
from gangop.manifests.converting.shapes import ANY, FLAG, POD, TEXT, choice, count, fields
from gangop.manifests.documents import Path, dig

GROUP, KIND = "kubeflow.org", "PyTorchJob"
_PREFIX = "training.kubeflow.org/"
_MOVED = {f"{_PREFIX}replica-index": names.POD_INDEX}
_OWN_NAME = re.compile(r"\$[({]?(?:HOSTNAME|hostname|POD_NAME)\b|gethostname")
_ROLES: Path = ("spec", "pytorchReplicaSpecs")
_RUN: Path = ("spec", "runPolicy")
_SCHEDULING: Path = (*_RUN, "schedulingPolicy")

_ROLE = fields(
    "template",
    replicas=count(1, least=1),
    restartPolicy=choice("OnFailure", "Never", "ExitCode", "Always"),
    template=POD,
)
_RUN_POLICY = fields(
    cleanPodPolicy=choice("None", "Running", "All", ""),
    ttlSecondsAfterFinished=count(),
    activeDeadlineSeconds=count(least=1),
    backoffLimit=count(),
    suspend=FLAG,
    managedBy=TEXT,
    schedulingPolicy=fields(
        minAvailable=count(),
        queue=TEXT,
        minResources=ANY,
        priorityClass=TEXT,
        scheduleTimeoutSeconds=count(),
    ),
)
_SPEC = fields(
    "pytorchReplicaSpecs",
    pytorchReplicaSpecs={"type": "object", "additionalProperties": _ROLE},
    runPolicy=_RUN_POLICY | {"default": {}},
    elasticPolicy=torchrun.ELASTIC_POLICY,
    nprocPerNode=TEXT,
)


def convert(draft: Draft) -> bool:
    """Returns whether it had a shape that can be converted."""
    if not shapes.is_sound(draft, _SPEC) or not (keys := _role_keys(draft)):
        return False
    old = draft.body["spec"]
    roles = {name: old["pytorchReplicaSpecs"][key] for name, key in keys.items()}
    policy, elastic = old["runPolicy"], old.get("elasticPolicy")
    schedulers.leave_groups(draft, draft.body["metadata"], ("metadata",))
    made = {
        name: _clique(draft, position, name, roles[name], (*_ROLES, key))
        for position, (name, key) in enumerate(keys.items())
    }
    torchrun.define_variables(draft, old, made, {n: (*_ROLES, key) for n, key in keys.items()})
    _keep_hosts(draft, made)
    if elastic is not None:
        _make_elastic(draft, elastic, made)
    template = _scheduling(draft, policy.get("schedulingPolicy", {}), list(made.values()))
    if len(made) > 1:
        template["cliqueStartupType"] = "CliqueStartupTypeInOrder"
    template |= _recovery(roles, policy.get("backoffLimit"), made, is_elastic=elastic is not None)
    template["cliques"] = list(made.values())
    runs.drop_manager(
        draft, policy.get("managedBy"), f"{GROUP}/training-operator", (*_RUN, "managedBy")
    )
    spec = schedulers.suspension(draft, policy.get("suspend", False), (*_RUN, "suspend"))
    spec |= _completion(draft, policy, roles)
    draft.origins["spec", "template", "recovery", "maxRestarts"] = (*_RUN, "backoffLimit")
    draft.origins["spec", "completion"] = _RUN
    draft.become_set({"replicas": 1, **spec, "template": template})
    return True


def _role_keys(draft: Draft) -> dict[str, str]:
    """Each clique's key in the source, master first. Empty if the roles are not valid."""
    given, keys, before = draft.body["spec"]["pytorchReplicaSpecs"], {}, len(draft.findings)
    for key, role in given.items():
        name, path = key.lower(), (*_ROLES, key)
        if name not in ("master", "worker") or name in keys:
            draft.fail(path, "is not a role: have at most one Master and one Worker.")
        elif name == "master" and role["replicas"] != 1:
            draft.fail((*path, "replicas"), "must be 1. Make the others Workers.")
        elif torchrun.main_container(role["template"]["spec"]) is None:
            words = f"needs a container named {torchrun.CONTAINER}: rename the trainer's."
            draft.fail((*path, "template", "spec", "containers"), words)
        keys[name] = key
    if "worker" not in keys and (not keys or "elasticPolicy" in draft.body["spec"]):
        draft.fail(_ROLES, "needs a Worker: add one.")
    return dict(sorted(keys.items())) if len(draft.findings) == before else {}


def _clique(draft: Draft, position: int, name: str, role: Json, path: Path) -> Json:
    at = (*path, "template")
    clique = cliques.of_template(draft, position, name, role["replicas"], role["template"], at)
    draft.origins[*cliques.path_of(position), "spec", "replicas"] = (*path, "replicas")
    pod, policy = clique["spec"]["podSpec"], role["restartPolicy"]
    if pod.get("restartPolicy", policy) != policy:
        words = f"gives way to the role's, which is {policy}, as under the Training Operator."
        draft.note((*at, "spec", "restartPolicy"), words)
    pod["restartPolicy"] = "Never" if policy == "ExitCode" else policy
    kept = {"operator-name": "pytorchjob-controller", "job-name": draft.name, "replica-type": name}
    kept |= {"job-role": "master"} if name == "master" else {}
    cliques.mark(clique, "labels", {_PREFIX + key: value for key, value in kept.items()})
    kept_labels.rewrite_field_references(draft, clique, (*at, "spec"), _MOVED)
    draft.pod_labels.append(PodLabels(clique["labels"], _MOVED))
    return clique


def _keep_hosts(draft: Draft, made: dict[str, Json]) -> None:
    """The Training Operator gives each pod a Service, and so can we."""
    name, sizes = draft.name, {role: clique["spec"]["replicas"] for role, clique in made.items()}
    if "master" not in made:
        most = dig(draft.body, "spec", "elasticPolicy", "maxReplicas") or 0
        sizes["worker"] = max(sizes["worker"], most)
    peers = "No Service has a pod's old name."
    if draft.settings.accepts_new_names or sum(sizes.values()) > hosts.MOST_ALIASES:
        index = f"(?:(?P<k>{hosts.INDEX}){hosts.END}|{hosts.COMPUTED})"
        old = f"{hosts.START}{re.escape(name)}-(?P<role>{'|'.join(made)})-{index}"
        draft.hosts.append(Renaming(re.compile(old), partial(_renamed, name)))
    else:
        peers = "A Service keeps each old name working in DNS."
        for role, clique in made.items():
            ports = torchrun.service_ports(clique["spec"]["podSpec"])
            for k in range(sizes[role]):
                pod = {names.CLIQUE: role, names.POD_INDEX: str(k)}
                hosts.alias(draft, f"{name}-{role}-{k}", pod, ports)
    lost = "replica-index" if "master" in made else "replica-index and job-role"
    draft.warn_of_names(
        f"The pods {name}-<role>-<k> get the hostnames {name}-0-<role>-<k>, and names with a "
        f"suffix. {peers} Of their labels, they lose {lost}."
    )


def _renamed(name: str, match: re.Match[str]) -> str | None:
    """The old name has no domain, so it may also be part of a path, or a pod's own name."""
    before, after = match.string[: match.start()], match.string[match.end() :]
    is_path = not before.endswith("//") and (before.endswith("/") or after.startswith("/"))
    if not match["k"] or is_path or _OWN_NAME.search(match.string):
        return None
    return f"{name}-0-{match['role']}-{match['k']}.{name}-0"


def _make_elastic(draft: Draft, elastic: Json, made: dict[str, Json]) -> None:
    path, worker = ("spec", "elasticPolicy"), made["worker"]["spec"]
    least, most = torchrun.node_range(elastic, worker["replicas"])
    if "master" in made:
        words = "keeps its variables, but beside a Master all workers are ranked, and none scales."
        draft.warn(path, f"{words} Make the Master a Worker.")
        return
    pod_spec = worker.pop("podSpec")
    worker["minAvailable"] = min(least, worker["replicas"])
    if elastic.get("metrics"):
        worker["replicas"] = min(worker["replicas"], most)
        bounds = {"minReplicas": least, "maxReplicas": most}
        worker["autoScalingConfig"] = bounds | {"metrics": elastic["metrics"]}
        draft.origins[*cliques.path_of(0), "spec", "autoScalingConfig"] = path
    worker["podSpec"] = pod_spec
    draft.origins[*cliques.path_of(0), "spec", "minAvailable"] = (*path, "minReplicas")
    draft.scale_targets[KIND, draft.name] = crds.CLIQUE.name, f"{draft.name}-0-worker"
    draft.warn(path, "ends the job with its first worker. The set waits for all that have started.")


def _scheduling(draft: Draft, policy: Json, made: list[Json]) -> Json:
    template = schedulers.for_kai(draft, made)
    if queue := policy.get("queue"):
        path = (*_SCHEDULING, "queue")
        schedulers.put_on_set(draft, "annotations", schedulers.VOLCANO_QUEUE, queue, path)
        if schedulers.chosen(made) != "volcano":
            words = "is kept, but only Volcano reads it. Give each pod schedulerName: volcano."
            draft.warn(path, words)
    if priority := policy.get("priorityClass"):
        template["priorityClassName"] = priority
    if seconds := policy.get("scheduleTimeoutSeconds"):
        template["schedulingTimeout"] = f"{seconds}s"
    needed = sum(each["spec"].get("minAvailable", each["spec"]["replicas"]) for each in made)
    if policy.get("minAvailable", needed) != needed:
        words = f"becomes {needed}, the number of pods that torchrun waits for."
        draft.warn((*_SCHEDULING, "minAvailable"), words)
    if policy.get("minResources"):
        words = "is dropped, as gangop adds up the requests of the gang's pods."
        draft.warn((*_SCHEDULING, "minResources"), words)
    return template


def _recovery(
    roles: dict[str, Json], limit: int | None, made: dict[str, Json], *, is_elastic: bool
) -> Json:
    """Ranks restart together, unless torchrun lets them rejoin or they are meant never to end."""
    rules, alone = {}, False
    for name, role in roles.items():
        policy, is_awaited = role["restartPolicy"], name == "master" and len(roles) > 1
        if policy == "Always" and not is_elastic:
            alone = True
            made[name]["onMemberLoss"] = "ReplacePod"
        fatal = {"containers": [torchrun.CONTAINER], "exitCodes": list(range(1, 128))}
        rules[name] = [fatal | {"action": "Fail"}] if policy == "ExitCode" else []
        if policy == "Never" or limit is not None:
            action = "Fail" if policy == "Never" else "Restart"
            rules[name] += runs.last_rule(action, role["template"]["spec"], is_awaited=is_awaited)
    recovery: Json = {"onMemberLoss": "ReplacePod"} if is_elastic else {}
    recovery |= {} if limit is None else {"maxRestarts": limit}
    has_end = next(iter(roles.values()))["restartPolicy"] != "Always"
    recovery |= runs.joined(rules, "Restart" if has_end and not (is_elastic or alone) else "Ignore")
    return {"recovery": recovery} if recovery else {}


def _completion(draft: Draft, policy: Json, roles: dict[str, Json]) -> Json:
    deciding = next(iter(roles))
    seconds, ttl = policy.get("activeDeadlineSeconds"), "ttlSecondsAfterFinished"
    if roles[deciding]["restartPolicy"] == "Always":
        for key in (key for key in ("activeDeadlineSeconds", ttl) if key in policy):
            words = f"is dropped, as a set whose {deciding} always restarts has no end."
            draft.warn((*_RUN, key), words)
        return {}
    if policy["cleanPodPolicy"] == "All":
        words = f"cannot carry over: pods that have ended stay as long as the set. Use {ttl}."
        draft.warn((*_RUN, "cleanPodPolicy"), words)
    elif policy["cleanPodPolicy"] != "Running" and len(roles) > 1:
        draft.warn(
            (*_RUN, "cleanPodPolicy"),
            "is None, but gangop stops the workers once the master has finished. If they have "
            "more to do, add worker to spec.completion.cliques. If not, set this to Running.",
        )
    completion = {"cliques": [deciding]} | ({"deadline": f"{seconds}s"} if seconds else {})
    return {"completion": completion | runs.clean_up(draft, policy.get(ttl), (*_RUN, ttl))}
