"""Waits whose cause is in the set's spec, or in its namespace."""

import re
from datetime import timedelta
from fractions import Fraction

from gangop.api import names
from gangop.api.units import parse_duration, parse_quantity
from gangop.reports import revisions
from gangop.reports.findings import Case, Findings, Inquiry, Remedy, fix, look
from gangop.reports.objects import gates, is_live, name_of
from gangop.reports.words import counted, listed

_QUOTA = re.compile(r"exceeded quota: ([a-z0-9][-a-z0-9.]*), requested: (\S+), used: (\S+),")


def invalid(case: Case) -> Findings:
    if case.details.field == "spec.updateStrategy.rollbackTo":
        yield fix("Follow the template again.", case.gangop("rollout", "undo", "--clear"))
    yield fix("Change the field that is named. Running pods are left alone till then.", case.edit)


def conflict(case: Case) -> Findings:
    if (kind := case.details.kind) and (name := case.details.name):
        yield look("See whose it is.", case.kubectl("describe", kind.lower(), name))
        yield fix("If it is left over, delete it.", case.kubectl("delete", kind.lower(), name))
        yield look("Or create the set under another name.")


def write_failed(case: Case) -> Findings:
    if found := _QUOTA.search(case.details.component_message or ""):
        yield look(
            "Raise the quota, or free some.", case.kubectl("describe", "resourcequota", found[1])
        )
    yield look("Remove the cause in the server's words. gangop keeps trying.", case.operator_logs)


def refused(case: Case) -> Findings:
    """The API server gives its cause only in words, so these are matched."""
    scene, said = case.scene, case.details.component_message
    if not said:
        return
    if found := _QUOTA.search(said):
        quota = scene.get("ResourceQuota", found[1]) or {}
        # gangop deletes a refused gang's gated pods after each try, so they count as missing.
        kept = sum(is_live(pod) and names.GATE not in gates(pod) for pod in scene.pods())
        missing = max(scene.status.pods - kept, 1)
        try:
            asked, used = _amounts(found[2]), _amounts(found[3])
            stored = quota.get("status", {}).get("used", {})
            used |= {name: parse_quantity(amount) for name, amount in stored.items()}
        except ValueError:  # A webhook may word its refusal as it likes.
            asked = used = {}
        if hard := {k: _quantity(used.get(k, 0) + v * missing) for k, v in asked.items()}:
            sums = listed(f"{name}={amount}" for name, amount in hard.items())
            yield f"{counted(missing, 'more pod')} like this one would take {found[1]} to {sums}."
            patch = case.patch("resourcequota", found[1], {"hard": hard})
            yield fix("Raise the quota.", patch)
        yield look("Or free some of it.", case.kubectl("describe", "resourcequota", found[1]))
    elif found := re.search(r'serviceaccount "([a-z0-9][-a-z0-9.]*)" not found', said):
        yield fix("Create the account.", case.kubectl("create", "serviceaccount", found[1]))
    elif found := re.search(r"no PriorityClass with name ([a-z0-9][-a-z0-9.]*) was", said):
        create = case.kubectl("create", "priorityclass", found[1], "--value=0", namespace="")
        yield fix("Create the class. Give it a value above 0 if it is to preempt others.", create)
        classes = case.kubectl("get", "priorityclasses", namespace="")
        yield fix("Or correct priorityClassName.", classes, case.edit)
    else:
        yield fix("Change the podSpec so that the server takes it.", case.edit)


def _amounts(text: str) -> dict[str, Fraction]:
    pairs = (each.partition("=") for each in text.split(","))
    return {name: parse_quantity(amount) for name, _, amount in pairs}


def _quantity(amount: Fraction) -> str:
    for unit, size in (("Gi", 2**30), ("Mi", 2**20), ("", 1)):
        if amount % size == 0:
            return f"{amount // size}{unit}"
    return f"{-(-amount * 1000 // 1)}m"


def _run_again(case: Case, how: str = "", *first: str) -> Remedy:
    saved = case.kubectl("get", "pcs", case.scene.name, "-o", "yaml")
    text = f"A run that has ended is final. Create the set again{how}. Its pods' logs go with it."
    return fix(text, *first, f"{saved} | {case.kubectl('replace', '--force', '-f', '-')}")


def deadline(case: Case) -> Findings:
    if limit := _doubled((case.scene.spec.get("completion") or {}).get("deadline")):
        patch = case.patch("pcs", case.scene.name, {"completion": {"deadline": limit}})
        yield _run_again(case, f", with a deadline of {limit}", patch)
    else:
        yield _run_again(case)


def exhausted(case: Case) -> Findings:
    if "completion" in case.scene.spec:
        yield _run_again(case)
        return
    most = max((gang.spec.restarts or 0 for gang in case.scene.gangs), default=0) + 3
    patch = case.patch_template({"recovery": {"maxRestarts": most}})
    yield fix("If the cause has passed, allow 3 more restarts.", patch)
    yield fix("Or correct the pods' template, which resets the count.", case.edit)


def _doubled(limit: str | None) -> str | None:
    if limit is None:
        return None
    return f"{-(-2 * parse_duration(limit) // timedelta(minutes=1))}m"


def longer(field: str, default: str) -> Inquiry:
    def inquire(case: Case) -> Findings:
        limit = _doubled(case.scene.template.get(field) or default)
        patch = case.patch_template({field: limit})
        yield fix(f"If it only needs more time, raise {field} to {limit}.", patch)

    return inquire


def suspended(case: Case) -> Findings:
    yield fix("Resume it.", case.gangop("resume"))


def paused(case: Case) -> Findings:
    if case.scene.strategy.get("paused"):
        yield fix("Let the rollout go on.", case.gangop("rollout", "resume"))
    if pinned := case.scene.strategy.get("rollbackTo"):
        yield f"The set is held at {pinned}."
        yield fix("Follow the template again.", case.gangop("rollout", "undo", "--clear"))


def stalled(case: Case) -> Findings:
    if earlier := revisions.previous(case.scene):
        undo = case.gangop("rollout", "undo", f"--to-revision={earlier.name}")
        yield fix(f"Go back to {earlier.name}.", undo)
    yield fix("Or correct the template, or the rollout's budgets.", case.edit)


def rolling(case: Case) -> Findings:
    yield look("Nothing is needed while it makes progress.", case.gangop("rollout", "status"))


def drain(case: Case) -> Findings:
    used = {node for gang in case.scene.gangs for node in gang.nodes}
    closed = [name_of(n) for n in case.scene.all("Node") if n["spec"].get("unschedulable")]
    if nodes := [node for node in closed if node in used]:
        yield f"Cordoned, with pods of this set: {listed(nodes)}."
        yield fix("Put the drain off.", case.kubectl("uncordon", *nodes, namespace=""))
    yield fix("If an outage will do, stop the set for the drain.", case.gangop("suspend"))


def feature(case: Case) -> Findings:
    slices = case.kubectl("get", "resourceslices", namespace="")
    yield look("Have the gate turned on, and then delete the slice that is named.", slices)
    yield fix("Or do without the field that needs it.", case.edit)


def priority(case: Case) -> Findings:
    classes = case.kubectl("get", "priorityclasses", namespace="")
    yield look("To keep its nodes next time, give it a higher priorityClassName.", classes)


def reservation(case: Case) -> Findings:
    for each in case.scene.all("GPUReservation")[:6]:
        spec, status = each["spec"], each.get("status", {})
        where = f" on {spec['gpu']['node']}" if spec.get("gpu") else ""
        sets = listed(share["podCliqueSet"] for share in spec.get("shares") or ())
        users = f", with {status.get('used', '0')} used by {sets}" if sets else ""
        yield f"GPUReservation {name_of(each)} is {status.get('phase', 'Pending')}{where}{users}."
    holders = case.kubectl("describe", "pods", "-l", names.HOLDER)
    yield look("Free a GPU or a share, or add one. The holders say what they wait for.", holders)


def patience(case: Case) -> Findings:
    yield look("Nothing is needed: this passes by itself.", case.gangop("status", "--watch"))


def others(case: Case) -> Findings:
    yield look("See to the gangs that it waits for.", case.gangop("status"))


def completed(case: Case) -> Findings:
    delete = case.kubectl("delete", "pcs", case.scene.name)
    yield fix("Nothing is needed. Delete the set once you are done with its logs.", delete)
