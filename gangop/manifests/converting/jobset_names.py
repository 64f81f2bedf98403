"""The hostnames and the labels of a JobSet's pods."""

import re
from collections.abc import Sequence
from functools import partial

from gangop.api import names
from gangop.api.schema import Json
from gangop.manifests.converting import cliques, hosts, kept_labels
from gangop.manifests.converting.draft import Draft, PodLabels, Renaming
from gangop.manifests.converting.replicated_jobs import ReplicatedJob
from gangop.manifests.documents import dig, walk

PREFIX = "jobset.sigs.k8s.io/"
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_LONGEST_LABEL = 63


def keep(draft: Draft, old: Json, jobs: Sequence[ReplicatedJob], made: Sequence[Json]) -> None:
    network = old["network"]
    subdomain = network.get("subdomain") or draft.name
    coordinator = _coordinator(draft, old.get("coordinator"), jobs)
    for job, clique in zip(jobs, made, strict=True):
        _mark(draft, job, jobs, clique, coordinator)
    if network["enableDNSHostnames"]:
        draft.hosts += (_renaming(draft.name, job, subdomain, {}) for job in jobs)
        draft.hosts += (_by_variables(job, subdomain) for job in jobs)
        for position, clique in enumerate(made):
            known = _variables(clique)
            renamings = [_renaming(draft.name, job, subdomain, known) for job in jobs]
            hosts.rewrite(draft, clique, cliques.path_of(position), renamings)
        if not draft.settings.accepts_new_names and subdomain != f"{draft.name}-0":
            hosts.alias(draft, subdomain, {})
    changes = (
        f"{draft.name}-{job.name}-{'<j>' if job.group else 0}-<k> becomes "
        f"{_hostname(draft.name, job, '<j>', '<k>')}"
        for job in jobs
    )
    draft.warn_of_names(
        f"The hostname {', '.join(changes)}, under the Service {draft.name}-0. Pods lose the "
        "labels and annotations that differ among them or between restarts, such as "
        "job-completion-index and restart-attempt."
    )


def _hostname(name: str, job: ReplicatedJob, j: str | int, k: str | int) -> str:
    return names.join(name, 0, job.group, j if job.group else None, job.name, k)


def _coordinator(draft: Draft, given: Json | None, jobs: Sequence[ReplicatedJob]) -> str | None:
    if not given:
        return None
    (job,) = (each for each in jobs if each.name == given["replicatedJob"])
    if given["jobIndex"] >= job.replicas or given["podIndex"] >= job.pods:
        draft.fail(("spec", "coordinator"), f"names no pod of {job.name}: lower its indices.")
    return f"{_hostname(draft.name, job, given['jobIndex'], given['podIndex'])}.{draft.name}-0"


def _mark(
    draft: Draft,
    job: ReplicatedJob,
    jobs: Sequence[ReplicatedJob],
    clique: Json,
    coordinator: str | None,
) -> None:
    kin = [each for each in jobs if each.source["groupName"] == job.source["groupName"]]
    own: Json = {
        "jobset-name": draft.name,
        "replicatedjob-name": job.name,
        "replicatedjob-replicas": job.replicas,
        "global-replicas": sum(each.replicas for each in jobs),
        "group-name": job.source["groupName"],
        "group-replicas": sum(each.replicas for each in kin),
    }
    own |= {"coordinator": coordinator} if coordinator else {}
    moved = {_COMPLETION_INDEX: names.POD_INDEX} if job.spec["completionMode"] == "Indexed" else {}
    for key, among in ("job-index", [job]), ("job-global-index", jobs), ("job-group-index", kin):
        before = sum(each.replicas for each in among if each.position < job.position)
        if not job.group:
            own[key] = before
        elif not before:
            moved[PREFIX + key] = names.GROUP_REPLICA
    marks = {PREFIX + key: str(value) for key, value in own.items()}
    labels = {key: value for key, value in marks.items() if len(value) <= _LONGEST_LABEL}
    if not job.group:
        job_name = names.join(draft.name, job.name, 0)
        labels |= dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), job_name)
    cliques.mark(clique, "labels", labels)
    cliques.mark(clique, "annotations", marks)
    kept_labels.rewrite_field_references(draft, clique, job.path_of("template", "spec"), moved)
    draft.pod_labels.append(PodLabels(clique["labels"], moved))


def _variables(clique: Json) -> dict[str, str]:
    """The variables of a clique that have one value in all its containers and pods."""
    values: dict[str, set[object]] = {}
    for path, entry in walk(clique["spec"]["podSpec"]):
        if path[-2:-1] == ("env",):
            field = str(dig(entry, "valueFrom", "fieldRef", "fieldPath"))
            read = kept_labels.FIELD_PATH.fullmatch(field)
            value = clique[read[1]].get(read[2]) if read else entry.get("value")
            values.setdefault(entry["name"], set()).add(value)
    return {name: str(*found) for name, found in values.items() if len(found) == 1}


def _renaming(name: str, job: ReplicatedJob, subdomain: str, known: dict[str, str]) -> Renaming:
    """Scripts often spell a part of a hostname with one of the `known` variables."""

    def spelled(value: str) -> str:
        holders = (re.escape(key) for key, each in known.items() if each == value)
        forms = (rf"\$\({key}\)|\$\{{{key}\}}|\${key}\b" for key in holders)
        return f"(?:{'|'.join((re.escape(value), *forms))})"

    indices = f"(?P<j>{hosts.INDEX})-(?P<k>{hosts.INDEX})"
    stem = f"{spelled(name)}-{spelled(job.name)}-"
    old = rf"{stem}{indices}(?P<domain>\.{spelled(subdomain)})?{hosts.END}"
    computed = f"{stem}(?:[0-9]+-)?{hosts.COMPUTED}"
    return Renaming(re.compile(f"{hosts.START}(?:{old}|{computed})"), partial(_renamed, name, job))


def _by_variables(job: ReplicatedJob, subdomain: str) -> Renaming:
    """Outside a pod template, nothing says which JobSet a variable names."""
    variable, index = hosts.VARIABLE, hosts.INDEX
    host = f"({variable})-(?:{re.escape(job.name)}|{variable})-(?:{index})-(?:{index})"
    old = rf"{hosts.START}{host}\.(?:\1|{re.escape(subdomain)}){hosts.END}"
    return Renaming(re.compile(old), lambda _: None)


def _renamed(name: str, job: ReplicatedJob, match: re.Match[str]) -> str | None:
    # Without its domain it may be a path. And a format string cannot lose one of its fields.
    if not match["domain"] or not (job.group or re.fullmatch(f"0|{hosts.VARIABLE}", match["j"])):
        return None
    return f"{_hostname(name, job, match['j'], match['k'])}.{name}-0"
