"""Finds claims that pods name and that do not exist."""

from collections.abc import Sequence

from gangop.api.status import Reason
from gangop.check.report import Fit, Report, SetReport
from gangop.kube import resources
from gangop.kube.client import ApiError, Client
from gangop.manifests import claims
from gangop.manifests.documents import Document
from gangop.manifests.validation import CLIQUES

_RESOURCES = {claims.DEVICES: resources.CLAIMS, claims.VOLUME: resources.VOLUME_CLAIMS}


async def judge(
    client: Client, documents: Sequence[Document], namespace: str, report: Report
) -> None:
    """It comes last, as it overrules what capacity alone would say of a gang."""
    known = {(each.kind, each.namespace(namespace), each.name): True for each in documents}
    known |= {(claims.VOLUME, s.namespace, name): True for s in report.sets for name in s.claims}
    for owner in report.sets:
        for index, clique in enumerate(owner.document.body["spec"]["template"]["cliques"]):
            pod = clique["spec"]["podSpec"]
            replaced = {each["metadata"]["name"] for each in clique.get("volumeClaimTemplates", ())}
            for kind, name, path in claims.named(pod):
                if kind == claims.VOLUME and pod["volumes"][path[1]]["name"] in replaced:
                    continue
                if (key := (kind, owner.namespace, name)) not in known:
                    known[key] = await _may_exist(client, *key, report)
                if not known[key]:
                    words = (
                        f"There is no {kind} {name} in the namespace {owner.namespace}, nor in "
                        "the files. Create it, or correct the name."
                    )
                    field = (*CLIQUES, index, "spec", "podSpec", *path)
                    report.about(owner, "error", field, words, Reason.WAITING_FOR_CLAIMS.value)
                    _rule_out(owner, clique["name"])


async def _may_exist(client: Client, kind: str, namespace: str, name: str, report: Report) -> bool:
    try:
        return await client.get(_RESOURCES[kind], namespace, name) is not None
    except ApiError as error:
        if error.transient:
            raise
        report.note(f"The {kind} {name} cannot be read, so it is taken to exist.")
        return True


def _rule_out(owner: SetReport, clique: str) -> None:
    stuck = {
        gang.name
        for gang in owner.gangs
        if any(each.name == clique and each.replicas for each in gang.spec.cliques)
    }
    for gang in owner.gangs:
        if gang.name in stuck or gang.spec.base_gang in stuck:
            gang.fit = Fit.NEVER
