"""Whether a namespace's quotas are enough for the sets. A dry run tries only one pod at a time."""

from collections import Counter
from collections.abc import Iterable, Mapping

from gangop.api.schema import Json
from gangop.api.status import Reason
from gangop.check.report import Fit, PlannedClaim, Report, SetReport
from gangop.operator.cache.parsing import Quota
from gangop.placement import needs


def minimum_cost(owner: SetReport, specs: Mapping[str, Json]) -> Counter[str]:
    """In thousandths, by resource."""
    each = {name: needs.resource_requests(spec) for name, spec in specs.items()}
    total = Counter[str]()
    for clique in (clique for gang in owner.gangs for clique in gang.spec.cliques):
        total.update({k: v * clique.minimum for k, v in each.get(clique.name, Counter()).items()})
    return total


def storage_cost(claims: Iterable[PlannedClaim]) -> Counter[str]:
    total = Counter[str]()
    for spec in (claim.spec for claim in claims if claim.is_of_minimum):
        size = needs.amounts(spec["resources"]["requests"])["storage"]
        of_class = f"{spec['storageClassName']}.storageclass.storage.k8s.io/"
        total.update({"storage": size, f"{of_class}requests.storage": size})
        total.update({f"{each}persistentvolumeclaims": needs.MILLI for each in ("", of_class)})
    return total


def judge(owner: SetReport, cost: Counter[str], quotas: Iterable[Quota], report: Report) -> None:
    for quota in quotas:
        for name, free in quota.headroom.items() if quota.scope == (None, None) else ():
            needed = cost[name.removeprefix("requests.").removeprefix("count/")] / needs.MILLI
            if needed and needed > float(free):
                message = (
                    f"The minimums need {needed:.12g} {name}, and the ResourceQuota {quota.name} "
                    f"has {max(float(free), 0):.12g} left. Raise it, or ask for less."
                )
                report.about(owner, "warning", ("spec",), message, Reason.POD_CREATION_FAILED.value)
                owner.limit(Fit.NOT_NOW)
