"""What a ResourceQuota would have to be, for all the pods that a set lacks."""

import re
from collections import Counter
from fractions import Fraction

from gangop.api import names
from gangop.api.schema import Json
from gangop.api.units import parse_quantity
from gangop.placement import needs
from gangop.reports.findings import Case, Findings, advice, fix, look
from gangop.reports.objects import gates, is_live, label, name_of
from gangop.reports.scene import Scene
from gangop.reports.words import counted, listed

REFUSAL = re.compile(r"exceeded quota: ([a-z0-9][-a-z0-9.]*), requested: (\S+), used: (\S+),")
_Amounts = dict[str, Fraction]


def inquire(case: Case, refusal: re.Match[str]) -> Findings:
    scene, name = case.scene, refusal[1]
    missing = _missing(scene)
    count = max(missing.total(), 1)
    try:
        raised = _raised(scene, refusal, missing, count)
    except (ValueError, KeyError, TypeError):  # A webhook may word its refusal as it likes.
        raised = {}
    for each, hard in raised.items():
        yield f"With {counted(count, 'more pod')}, the quota {each} would be at {_sums(hard)}."
    if raised:
        patches = (case.patch("resourcequota", k, {"hard": hard}) for k, hard in raised.items())
        goals = ", and ".join(f"the quota {k} to {_sums(hard)}" for k, hard in raised.items())
        yield fix(f"Raise {goals}. An administrator of the cluster has to run this.", *patches)
    yield advice(f"Free some of the quota {name}, by stopping other pods in {scene.namespace}.")
    yield look("See how much of it is used.", case.kubectl("describe", "resourcequota", name))


def _sums(hard: dict[str, str]) -> str:
    return listed(f"{resource}={amount}" for resource, amount in hard.items())


def _missing(scene: Scene) -> Counter[str]:
    """By clique. gangop deletes a refused gang's gated pods after each try, so they count too."""
    missing = Counter[str]()
    for clique in (c for gang in scene.gangs if not gang.spec.halt for c in gang.spec.cliques):
        missing[clique.name] += clique.replicas - len(clique.finished or ())
    kept = (pod for pod in scene.pods() if is_live(pod) and names.GATE not in gates(pod))
    return missing - Counter(label(pod, names.CLIQUE) for pod in kept)


def _raised(
    scene: Scene, refusal: re.Match[str], missing: Counter[str], count: int
) -> dict[str, dict[str, str]]:
    """The refusal tells of one pod and one quota. The template tells of the others."""
    written, found = _by_template(scene, missing), {}
    # Admission may have given the refused pod more than its template asks for.
    said = {resource: amount * count for resource, amount in _amounts(refusal[2]).items()}
    quotas = {name_of(each): each for each in scene.all("ResourceQuota") if _is_unscoped(each)}
    quotas[refusal[1]] = scene.get("ResourceQuota", refusal[1]) or {}
    for name, quota in quotas.items():
        is_named, status = name == refusal[1], quota.get("status", {})
        hard = {k: parse_quantity(v) for k, v in status.get("hard", {}).items()}
        used = _amounts(refusal[3]) if is_named else {}
        used |= {k: parse_quantity(v) for k, v in status.get("used", {}).items()}
        more = (said if is_named else {}) | {k: written[k] for k in hard if k in written}
        totals = {k: used.get(k, Fraction()) + amount for k, amount in more.items()}
        if over := {k: _quantity(v) for k, v in totals.items() if v > hard.get(k, 0)}:
            found[name] = over
    return found


def _is_unscoped(quota: Json) -> bool:
    return not {"scopes", "scopeSelector"} & quota["spec"].keys()


def _by_template(scene: Scene, missing: Counter[str]) -> _Amounts:
    """Under each name that a quota may use. What only some pods state is left to the refusal."""
    totals: _Amounts = {}
    silent, specs = set[str](), [scene.part("cliques", c)["spec"]["podSpec"] for c in missing]
    for spec, count in zip(specs, missing.values(), strict=True):
        requests = needs.resource_requests(spec)
        limits = Counter[str]()
        for container in spec["containers"]:
            limits.update(needs.amounts((container.get("resources") or {}).get("limits")))
        own = {f"{start}{k}": v for k, v in requests.items() for start in ("", "requests.")}
        own |= {f"limits.{k}": v for k, v in limits.items()} | {"count/pods": needs.MILLI}
        for resource, amount in own.items():
            totals[resource] = totals.get(resource, 0) + Fraction(amount * count, needs.MILLI)
        defaulted = (f"{s}{k}" for s in ("", "requests.", "limits.") for k in ("cpu", "memory"))
        silent |= {resource for resource in defaulted if resource not in own}
    return {resource: amount for resource, amount in totals.items() if resource not in silent}


def _amounts(text: str) -> _Amounts:
    pairs = (each.partition("=") for each in text.split(","))
    return {name: parse_quantity(amount) for name, _, amount in pairs}


def _quantity(amount: Fraction) -> str:
    for unit, size in (("Gi", 2**30), ("Mi", 2**20), ("", 1)):
        if amount % size == 0:
            return f"{amount // size}{unit}"
    return f"{-(-amount * 1000 // 1)}m"
