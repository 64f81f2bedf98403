"""JobSet. It becomes a set of one replica, whose base gang has the pods of all its Jobs."""

import itertools
from collections.abc import Iterator, Sequence

from gangop.api.schema import Json
from gangop.manifests import claims
from gangop.manifests.converting import (
    cliques,
    jobset_failures,
    jobset_names,
    replicated_jobs,
    runs,
    schedulers,
    shapes,
    topology,
)
from gangop.manifests.converting.draft import Draft
from gangop.manifests.converting.jobset_failures import Failures
from gangop.manifests.converting.replicated_jobs import ReplicatedJob
from gangop.manifests.converting.shapes import FLAG, TEXT, choice, count, fields, list_of
from gangop.manifests.documents import Path, dig, entries, has_errors, walk

GROUP, KIND = "jobset.x-k8s.io", "JobSet"
_OWN_PREFIXES = jobset_names.PREFIX, f"alpha.{jobset_names.PREFIX}"
_EXCLUSIVE = f"alpha.{jobset_names.PREFIX}exclusive-topology"
# Nothing sets this condition, so the pod lets later cliques start only by finishing.
_UNTIL_FINISHED = {"conditionType": "gangop.io/finished"}
_LOST_FIELDS = {
    "successPolicy": "is dropped: all of a clique's pods have to finish.",
    "maxFailedIndexes": "is dropped: the set goes on only while no index has failed for good.",
    "ttlSecondsAfterFinished": "is dropped: pods that have ended stay as long as the set.",
    "selector": "is dropped, as gangop finds its pods by its own labels.",
}

_ON = FLAG | {"default": True}
_OMITTABLE: Json = {"default": {}}
_RETENTION = fields(whenDeleted=choice("Delete", "Retain")) | _OMITTABLE
_SPEC = fields(
    "replicatedJobs",
    replicatedJobs=shapes.named_list(replicated_jobs.SCHEMA),
    network=fields(enableDNSHostnames=_ON, subdomain=TEXT, publishNotReadyAddresses=_ON)
    | _OMITTABLE,
    successPolicy=fields(operator=choice("All", "Any"), targetReplicatedJobs=list_of(TEXT))
    | _OMITTABLE,
    failurePolicy=jobset_failures.SCHEMA | _OMITTABLE,
    startupPolicy=fields(startupPolicyOrder=choice("AnyOrder", "InOrder")) | _OMITTABLE,
    suspend=FLAG,
    coordinator=fields("replicatedJob", replicatedJob=TEXT, jobIndex=count(0), podIndex=count(0)),
    managedBy=TEXT,
    ttlSecondsAfterFinished=count(),
    volumeClaimPolicies=list_of(
        fields(templates=list_of(shapes.CLAIM), retentionPolicy=_RETENTION)
    ),
)


def convert(draft: Draft) -> bool:
    """Returns whether it had a shape that can be converted."""
    if not shapes.is_sound(draft, _SPEC):
        return False
    meta, old = draft.body["metadata"], draft.body["spec"]
    jobs = [ReplicatedJob(*each) for each in entries(old, "replicatedJobs")]
    _check_names(draft, old, jobs)
    if has_errors(draft.findings):
        return False
    labels = list(_exclusive_labels(meta, jobs))
    schedulers.leave_groups(draft, meta, ("metadata",))
    cliques.drop_marks(draft, meta, ("metadata",), *_OWN_PREFIXES)
    made = [_clique(draft, job) for job in jobs]
    groups = {job.name: _group(job) for job in jobs if job.group}
    jobset_names.keep(draft, old, jobs, made)
    _share_volumes(draft, old, made)
    loss = "Other jobs and other workloads may use a Job's domain too."
    wanted = [
        topology.Exclusive(groups.get(job.name, made[job.position]), label, path, loss)
        for job, label, path in labels
    ]
    topology.constrain(draft, schedulers.chosen(made), None, wanted)

    template = schedulers.for_kai(draft, made)
    if not old["network"]["publishNotReadyAddresses"]:
        template["headlessServiceConfig"] = {"publishNotReadyAddresses": False}
        for service in draft.aliases:
            service["spec"]["publishNotReadyAddresses"] = False
    after = _predecessors(old, jobs)
    template |= _start_order(draft, jobs, made, after)
    failures = Failures(draft, old["failurePolicy"])
    completion = _completion(draft, old, jobs, failures, after)
    template["recovery"] = failures.recovery(jobs, {n for each in after.values() for n in each})
    template |= {"podCliqueScalingGroups": list(groups.values())} if groups else {}
    template["cliques"] = made
    usual = f"{jobset_names.PREFIX}jobset-controller"
    runs.drop_manager(draft, old.get("managedBy"), usual, ("spec", "managedBy"))
    suspend = schedulers.suspension(draft, old.get("suspend", False), ("spec", "suspend"))
    draft.origins["spec", "template"] = ("spec", "replicatedJobs")
    draft.origins["spec", "template", "recovery"] = ("spec", "failurePolicy")
    draft.become_set({"replicas": 1, **suspend, "completion": completion, "template": template})
    return True


def _check_names(draft: Draft, old: Json, jobs: Sequence[ReplicatedJob]) -> None:
    known = [job.name for job in jobs]
    for path, value in walk(old, ("spec",)):
        refers = path[-2:-1] == ("targetReplicatedJobs",) or path[-3::2] == ("dependsOn", "name")
        if (refers or path[1:] == ("coordinator", "replicatedJob")) and value not in known:
            draft.fail(path, f"is not a replicated job: use one of {', '.join(known)}.")
    for job in jobs:
        pod, path = job.spec["template"]["spec"], job.path_of("template", "spec")
        if pod.setdefault("restartPolicy", "OnFailure") == "Always":
            draft.fail((*path, "restartPolicy"), "must be OnFailure or Never in a Job.")
        if not pod["containers"]:
            draft.fail((*path, "containers"), "must not be empty.")


def _exclusive_labels(
    meta: Json, jobs: Sequence[ReplicatedJob]
) -> Iterator[tuple[ReplicatedJob, str, Path]]:
    """Takes the annotations out. A job's own comes before the JobSet's."""
    of_all = meta.get("annotations", {}).pop(_EXCLUSIVE, None)
    for job in jobs:
        own = (dig(job.source, "template", "metadata", "annotations") or {}).pop(_EXCLUSIVE, None)
        if label := own or of_all:
            path = (*job.path, "template") if own else ()
            yield job, label, (*path, "metadata", "annotations", _EXCLUSIVE)


def _clique(draft: Draft, job: ReplicatedJob) -> Json:
    meta, at = job.source["template"].get("metadata", {}), (*job.path, "template", "metadata")
    cliques.drop_marks(draft, meta, at, *_OWN_PREFIXES)
    schedulers.move_to_set(draft, meta, at, "Jobs")
    pod, path = job.spec["template"], job.path_of("template")
    cliques.drop_marks(draft, pod.get("metadata", {}), (*path, "metadata"), *_OWN_PREFIXES)
    size = job.pods if job.replicas else 0
    clique = cliques.of_template(draft, job.position, job.name, size, pod, path)
    here = cliques.path_of(job.position)
    draft.origins[*here, "name"] = (*job.path, "name")
    draft.origins[*here, "spec", "replicas"] = job.path_of("parallelism")
    draft.origins[*here, "spec", "startsAfter"] = (*job.path, "dependsOn")
    for key in ("initContainers", "containers") if job.spec["completionMode"] == "Indexed" else ():
        for _, container in entries(clique["spec"]["podSpec"], key):
            if all(each["name"] != "JOB_COMPLETION_INDEX" for _, each in entries(container, "env")):
                cliques.define(container, {"JOB_COMPLETION_INDEX": "$(GANGOP_PCLQ_POD_INDEX)"})
    if job.pods > job.spec["parallelism"]:
        words = f"is dropped: a gang runs all {job.pods} completions at once."
        draft.warn(job.path_of("parallelism"), words)
    elif not job.spec["parallelism"]:
        words = "is 0, so the clique is idle, and the set does not wait for it."
        draft.warn(job.path_of("parallelism"), words)
    for key in (key for key in _LOST_FIELDS if key in job.spec):
        draft.warn(job.path_of(key), _LOST_FIELDS[key])
    manager = job.spec.get("managedBy")
    runs.drop_manager(draft, manager, "kubernetes.io/job-controller", job.path_of("managedBy"))
    return clique


def _group(job: ReplicatedJob) -> Json:
    sizes = {"replicas": job.replicas, "minAvailable": job.replicas}
    return {"name": job.group, "cliqueNames": [job.name], **sizes}


def _share_volumes(draft: Draft, old: Json, made: Sequence[Json]) -> None:
    """These claims are for the whole JobSet, so each becomes an object under its old name."""
    for index, policy in entries(old, "volumeClaimPolicies"):
        for position, template in entries(policy, "templates"):
            path = ("spec", "volumeClaimPolicies", index, "templates", position)
            if not (volume := template["metadata"].get("name")):
                draft.fail((*path, "metadata", "name"), "is required: add it.")
            name = f"{volume}-{draft.name}"
            meta = draft.beside(name)
            meta |= {k: v for k, v in template["metadata"].items() if k in cliques.MARKS}
            meta["labels"] = meta.get("labels", {}) | {
                f"{jobset_names.PREFIX}jobset-name": draft.name
            }
            head = {"apiVersion": "v1", "kind": claims.VOLUME}
            draft.extra_objects.append(head | {"metadata": meta, "spec": template["spec"]})
            for pod in (clique["spec"]["podSpec"] for clique in made):
                if volume in claims.mounted(pod):
                    source = {"name": volume, "persistentVolumeClaim": {"claimName": name}}
                    pod.setdefault("volumes", []).append(source)
            if policy["retentionPolicy"]["whenDeleted"] == "Delete":
                draft.warn(
                    path,
                    f"becomes the claim {name}, which stays when the set is deleted. A JobSet that "
                    "has made it deletes it with itself, unless you remove its ownerReferences.",
                )


def _predecessors(old: Json, jobs: Sequence[ReplicatedJob]) -> dict[str, list[str]]:
    if old["startupPolicy"]["startupPolicyOrder"] == "InOrder":
        return {job.name: [before.name] for before, job in itertools.pairwise(jobs)}
    found = {job.name: [d["name"] for _, d in entries(job.source, "dependsOn")] for job in jobs}
    return {name: before for name, before in found.items() if before}


def _start_order(
    draft: Draft, jobs: Sequence[ReplicatedJob], made: Sequence[Json], after: dict[str, list[str]]
) -> Json:
    needs = [
        ((*job.path, "dependsOn", index), each)
        for job in jobs
        for index, each in entries(job.source, "dependsOn")
    ]
    to_finish = {each["name"] for _, each in needs if each["status"] == "Complete"}
    for clique in made:
        if clique["name"] in after:
            clique["spec"] = {"startsAfter": after[clique["name"]], **clique["spec"]}
        if clique["name"] in to_finish:
            clique["spec"]["podSpec"].setdefault("readinessGates", []).append(dict(_UNTIL_FINISHED))
    for path, each in needs:
        if each["status"] == "Complete":
            words = f"carries over, but the pods hold their nodes while {each['name']} runs."
            draft.warn(path, f"{words} Both must fit at once, and {each['name']} is never Ready.")
        elif each["name"] in to_finish:
            draft.warn(path, f"waits until {each['name']} has finished, as another job does.")
    return {"cliqueStartupType": "CliqueStartupTypeExplicit"} if after else {}


def _completion(
    draft: Draft,
    old: Json,
    jobs: Sequence[ReplicatedJob],
    failures: Failures,
    after: dict[str, list[str]],
) -> Json:
    targets = old["successPolicy"].get("targetReplicatedJobs")
    deciding = [job for job in jobs if not targets or job.name in targets]
    completion: Json = {"cliques": [job.name for job in deciding]} if targets else {}
    if old["successPolicy"]["operator"] == "Any" and sum(job.replicas for job in deciding) > 1:
        words = "becomes All: the set succeeds only when each of those Jobs has finished."
        draft.warn(("spec", "successPolicy", "operator"), words)
    # The set has one clock, which will do if it would end the JobSet at the same moment.
    key = "activeDeadlineSeconds"
    limit = deciding[0].spec.get(key)
    is_alike = all(job.spec.get(key) == limit and job.name not in after for job in deciding)
    if not (is_alike and all(map(failures.is_deadline_final, deciding))):
        limit = None
    completion |= {"deadline": f"{limit}s"} if limit else {}
    if limit and failures.restarts_whole:
        words = "becomes the set's deadline, which does not start over at a restart."
        draft.warn(deciding[0].path_of(key), words)
    for job in jobs:
        if key in job.spec and not (limit and job.spec[key] >= limit):
            words = "is dropped, as a set has one deadline: set spec.completion.deadline."
            draft.warn(job.path_of(key), words)
    ttl = "ttlSecondsAfterFinished"
    return completion | runs.clean_up(draft, old.get(ttl), ("spec", ttl))
