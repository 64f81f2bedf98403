"""Waits whose cause is in the set's spec, or in its namespace."""

import difflib
import re
from datetime import timedelta

from gangop.api import names
from gangop.api.podcliqueset import DEFAULT_STARTUP_TIMEOUT
from gangop.api.status import Reason
from gangop.api.units import parse_duration
from gangop.reports import data_loss, objects, quota_causes
from gangop.reports.findings import Case, Findings, Rank, Remedy, advice, fix, look
from gangop.reports.objects import name_of
from gangop.reports.words import listed


def invalid(case: Case) -> Findings:
    if case.details.field == "spec.updateStrategy.rollbackTo":
        yield fix("Follow the template again.", case.gangop("rollout", "undo", "--clear"))
    field = case.details.field or "the field that is named above"
    yield advice(f"Correct {field}, and apply the set again. Pods that run are left as they are.")


def conflict(case: Case) -> Findings:
    kind, name = case.details.kind, case.details.name
    if not (kind and name):
        return
    holder = case.scene.get(kind, name)
    if holder and objects.is_terminating(holder):
        yield advice(f"The {kind} {name} is being deleted. If that lasts, see to its finalizers.")
    elif owner := holder and objects.controller_of(holder):
        yield f"It belongs to the {owner['kind']} {owner['name']}, which would make it again."
        yield advice(f"If nothing needs the {owner['kind']} {owner['name']}, delete that.")
    elif kind != "PersistentVolumeClaim":  # Deleting that could lose someone's data.
        delete = case.kubectl("delete", kind.lower(), name)
        yield fix(f"If nothing needs the {kind} {name}, delete it.", delete)
    if case.details.field == "metadata.name" or kind == "PersistentVolumeClaim":
        loss = data_loss.if_deleted(case.scene)
        yield advice(f"Delete the set, and create it under another name.{loss}")
    yield look("See whose it is.", case.kubectl("describe", kind.lower(), name))


def write_failed(case: Case) -> Findings:
    if found := quota_causes.REFUSAL.search(case.details.component_message or ""):
        yield advice(f"Have an administrator raise the quota {found[1]}, or free some of it.")
        yield look("See how much is used.", case.kubectl("describe", "resourcequota", found[1]))
    else:
        yield advice("Remove what the API server names above, such as a policy or a webhook.")
    yield look("See the operator's log.", case.operator_logs)


def refused(case: Case) -> Findings:
    """The API server gives its cause only in words, so these are matched."""
    said = case.details.component_message or ""
    if found := quota_causes.REFUSAL.search(said):
        yield from quota_causes.inquire(case, found)
    elif found := re.search(r'serviceaccount "([a-z0-9][-a-z0-9.]*)" not found', said):
        yield _correction(case, "ServiceAccount", "serviceAccountName", found[1])
        create = case.kubectl("create", "serviceaccount", found[1])
        yield fix(f"If the name {found[1]} is right, create the account.", create)
    elif found := re.search(r"no PriorityClass with name ([a-z0-9][-a-z0-9.]*) was", said):
        create = case.kubectl("create", "priorityclass", found[1], "--value=0", namespace="")
        yield _correction(case, "PriorityClass", "priorityClassName", found[1])
        yield fix(
            f"If the name {found[1]} is right, create the class, with a value above 0 if it is to "
            "preempt others. An administrator of the cluster has to run this.",
            create,
        )
        yield look("See the classes.", case.kubectl("get", "priorityclasses", namespace=""))
    else:
        yield advice("Change the podSpec, or the policy that refuses it, as the server says above.")


def _correction(case: Case, kind: str, field: str, name: str) -> Remedy:
    others = {name_of(each) for each in case.scene.all(kind)} - {name}
    text = f"If {name} is a mistake, correct {field}"
    if near := difflib.get_close_matches(name, others, 1, 0.7):
        text = f"If {near[0]} is meant, change {field} from {name} to {near[0]}"
    return advice(f"{text}, and apply the set again.", rank=Rank.FIRST)


def _run_again(case: Case, start: str, *first: str) -> Remedy:
    saved = case.kubectl("get", "pcs", case.scene.name, "-o", "yaml")
    text = f"{start}. That deletes the old pods, and their logs."
    if loss := data_loss.if_deleted(case.scene):
        return advice(text + loss, rank=Rank.CURE)
    return fix(text, *first, f"{saved} | {case.kubectl('replace', '--force', '-f', '-')}")


_KUBELET_FAILURES = "Failed", "BackOff", "FailedMount", "FailedCreatePodSandBox"
_IF_MENDED = "If the cause was outside the set and has been removed"


def deadline(case: Case) -> Findings:
    if written := (case.scene.spec.get("completion") or {}).get("deadline"):
        limit = _doubled(written)
        patch = case.patch("pcs", case.scene.name, {"completion": {"deadline": limit}})
        yield _run_again(case, f"Create the set again, with a deadline of {limit}", patch)
    else:
        yield _run_again(case, "Create the set again")


def exhausted(case: Case) -> Findings:
    if "completion" in case.scene.spec:
        yield from failed_by_rule(case)
        return
    most = max((gang.spec.restarts or 0 for gang in case.scene.gangs), default=0) + 3
    patch = case.patch_template({"recovery": {"maxRestarts": most}})
    yield fix(f"{_IF_MENDED}, allow 3 more restarts.", patch)
    yield advice("Otherwise correct the pods' template, which also resets the count.")


def failed_by_rule(case: Case) -> Findings:
    if "completion" in case.scene.spec:
        yield _run_again(case, f"{_IF_MENDED}, create the set again")
        loss = data_loss.if_deleted(case.scene)
        yield advice(f"Otherwise delete the set, and apply a corrected one.{loss}")
        return
    if not any(map(case.scene.strategy.get, ("paused", "rollbackTo"))):
        yield fix(f"{_IF_MENDED}, restart the set.", case.gangop("rollout", "restart"))
    yield advice("Correct the pods' template, or change spec.template.recovery.rules.")


def spares(case: Case) -> Findings:
    short = (g.status for g in case.scene.gangs if g.status.reason == Reason.WAITING_FOR_SPARES)
    held = min((len(each.spares or ()) for each in short), default=0)
    yield advice("Add nodes, or free some. The gang runs meanwhile.")
    patch = case.patch_template({"recovery": {"spares": held}})
    text = f"To do without the rest, lower recovery.spares to {held}."
    yield fix(text, patch, rank=Rank.LAST_RESORT)


def _doubled(limit: str) -> str:
    return f"{-(-2 * parse_duration(limit) // timedelta(minutes=1))}m"


def longer_startup(case: Case) -> Findings:
    """Only after a start that was late, and showed no other fault."""
    last = case.gang.spec.last_failure if case.gang else None
    is_late = last and last.reason == Reason.STARTUP_TIMEOUT and not last.pod
    if not (case.gang and is_late) or any(map(objects.trouble, case.pods)):
        return
    # Events outlast the pods that they are about.
    start = names.join(case.scene.name, case.gang.spec.set_replica, "")
    events = (e for e in case.scene.all("Event") if e.get("reason") in _KUBELET_FAILURES)
    if not any(each["involvedObject"].get("name", "").startswith(start) for each in events):
        limit = _doubled(case.scene.template.get("startupTimeout") or DEFAULT_STARTUP_TIMEOUT)
        patch = case.patch_template({"startupTimeout": limit})
        yield fix(f"If the pods only need more time, raise startupTimeout to {limit}.", patch)


def suspended(case: Case) -> Findings:
    yield fix("Resume it.", case.gangop("resume"))


def evicted_by_kueue(case: Case) -> Findings:
    if not (case.gang and case.gang.spec.halt):
        yield advice("If Kueue keeps evicting it, remove the cause that Kueue gives above.")
    elif "completion" in case.scene.spec:
        yield _run_again(case, "Create the set again")
    else:
        yield fix("Queue it again.", *case.restart)


def drain(case: Case) -> Findings:
    used = {node for gang in case.scene.gangs for node in gang.nodes}
    closed = [name_of(n) for n in case.scene.all("Node") if n.get("spec", {}).get("unschedulable")]
    if nodes := [node for node in closed if node in used]:
        yield f"Cordoned, with pods of this set: {listed(nodes)}."
        yield fix(
            "If the drain can wait, call it off.", case.kubectl("uncordon", *nodes, namespace="")
        )
    yield advice("To let it go on, give the pods other nodes, or suspend the set until it is over.")


def feature(case: Case) -> Findings:
    yield advice("Ask the cluster's administrator to make the change that is named above.")
    yield advice("If you can do without it, take the field that needs the feature out of the set.")


def priority(case: Case) -> Findings:
    yield advice("So that it keeps its nodes next time, give it a higher priorityClassName.")


def reservation(case: Case) -> Findings:
    for each in case.scene.all("GPUReservation")[:6]:
        spec, status = each["spec"], each.get("status", {})
        where = f" on {spec['gpu']['node']}" if spec.get("gpu") else ""
        sets = listed(share["podCliqueSet"] for share in spec.get("shares") or ())
        users = f", with {status.get('used', '0')} used by {sets}" if sets else ""
        yield f"GPUReservation {name_of(each)} is {status.get('phase', 'Pending')}{where}{users}."
    holders = case.kubectl("describe", "pods", "-l", names.HOLDER)
    yield advice("Stop a set that uses a GPU or a share of one, or add a GPU.")
    yield look("See what the pods that hold GPUs wait for.", holders)


def fleeting(case: Case) -> Findings:
    yield advice("Nothing is needed, unless this lasts for more than a minute.")
    yield look("If it does, see the operator's log.", case.operator_logs)


def others(case: Case) -> Findings:
    yield advice("Mend the gangs that it waits for.")
    yield look("See their reasons.", case.gangop("status"))


def completed(case: Case) -> Findings:
    loss = data_loss.if_deleted(case.scene)
    yield advice(f"Nothing is needed. Delete the set once you are done with its logs.{loss}")
