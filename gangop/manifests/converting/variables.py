"""The environment variables of Grove and LeaderWorkerSet, and gangop's of the same meaning."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from gangop.api.schema import Json
from gangop.manifests.converting.draft import containers
from gangop.manifests.documents import entries, walk

GROVE = {
    f"GROVE_{name}": f"GANGOP_{name}"
    for name in (
        *("PCS_NAME", "PCS_INDEX", "PCLQ_NAME", "PCLQ_POD_INDEX", "HEADLESS_SERVICE"),
        *("PCSG_NAME", "PCSG_INDEX", "PCSG_TEMPLATE_NUM_PODS", "PCSG_POD_INDEX"),
    )
} | {"GROVE_PGS_NAME": "GANGOP_PCS_NAME", "GROVE_PGS_INDEX": "GANGOP_PCS_INDEX"}
LWS = {
    "LWS_LEADER_ADDRESS": "GANGOP_LEADER_ADDRESS",
    "LWS_GROUP_SIZE": "GANGOP_WORLD_SIZE",
    "LWS_WORKER_INDEX": "GANGOP_RANK",
}
NAME = re.compile(r"\b(?:GROVE|LWS)_[A-Z0-9_]+\b")
# A script that cuts the address up may build its peers' names from it, so it keeps the old one.
_CUT_UP = re.compile(
    r"""LWS_LEADER_ADDRESS(?:[%#/]|[})"']*\s*\|(?!\|)|[])"']+\.r?split|[])}"' +]*\.svc)"""
    r"""|%\.\*|#\*\.|(?:IFS=|cut -d ?|awk -F ?|split\()["']?\."""
)
# gangop's address has these already.
_SUFFIXED = re.compile(r"(\$[({]?LWS_LEADER_ADDRESS[)}]?)\.svc(?:\.cluster\.local)?(?![\w.-])")


def mentioned(value: Any) -> set[str]:
    return {name for _, each in walk(value) if isinstance(each, str) for name in NAME.findall(each)}


def rename(body: Json, table: dict[str, str]) -> None:
    for _, container in containers(body):
        # Both operators override such an entry, and renamed it would clash with gangop's own.
        if any(entry.get("name") in list(table) for _, entry in entries(container, "env")):
            kept = (e for _, e in entries(container, "env") if e.get("name") not in list(table))
            container["env"] = list(kept)
    for path, holder in walk(body["spec"]):
        # The key of a ConfigMap or a Secret is not ours to rename.
        if isinstance(holder, dict | list) and not (path and str(path[-1]).endswith("KeyRef")):
            for step, text in holder.items() if isinstance(holder, dict) else enumerate(holder):
                if isinstance(text, str):
                    holder[step] = _renamed(text, table)


def _renamed(text: str, table: dict[str, str]) -> str:
    if _CUT_UP.search(_SUFFIXED.sub(r"\1", text)):
        table = {old: new for old, new in table.items() if old != "LWS_LEADER_ADDRESS"}
    elif "LWS_LEADER_ADDRESS" in table:
        text = _SUFFIXED.sub(r"\1", text)
    return NAME.sub(lambda match: table.get(match[0], match[0]), text)


def define(
    body: Json, table: dict[str, str], wanted: Collection[str], own: Mapping[str, list[Json]]
) -> None:
    """gangop's variables come first in a pod, so these can refer to them.

    `own` has, for some cliques, definitions that stand in for the table's.
    """
    groups = entries(body, "spec", "template", "podCliqueScalingGroups")
    grouped = {name for _, group in groups for name in group["cliqueNames"]}
    for clique, container in containers(body):
        given = own.get(clique, [])
        aliases = [
            {"name": old, "value": f"$({new})"}
            for old, new in table.items()
            if old in wanted and (clique in grouped or "_PCSG_" not in old)
            if all(old != each["name"] for each in given)
        ]
        if aliases or given:
            container["env"] = [*given, *aliases, *(container.get("env") or ())]
