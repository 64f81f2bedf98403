"""Turns the node labels of exclusive placement into topology constraints."""

from collections.abc import Sequence
from typing import NamedTuple

from gangop.api import crds, names
from gangop.api.schema import Json
from gangop.api.topology import BUILT_IN_LEVELS
from gangop.manifests.converting.draft import Draft
from gangop.manifests.documents import Path

_BUILT_IN = {label: level for level, label in BUILT_IN_LEVELS.items()}
_CANNOT_PACK = ("volcano", "scheduler-plugins-scheduler")


class Exclusive(NamedTuple):
    holder: Json
    """The set's template, a group or a clique."""
    label: str
    path: Path
    loss: str | None
    """What the constraint does not promise, and the source did."""


def constrain(
    draft: Draft, scheduler: str | None, outer: Exclusive | None, inner: Sequence[Exclusive] = ()
) -> None:
    """Levels need an order, which is known only between the outer label and one inner label."""
    wanted = [outer] if outer else []
    for each in inner:
        if each.label == inner[0].label:
            wanted.append(each)
        else:
            words = f"is dropped, as convert cannot tell if it is wider than {inner[0].label}."
            draft.warn(each.path, f"{words} Add a topologyConstraint by hand.")
    if scheduler in _CANNOT_PACK:
        for each in wanted:
            draft.warn(each.path, f"is dropped, as gangop passes no topology on to {scheduler}.")
        return
    named, levels = _levels(draft, list(dict.fromkeys(each.label for each in wanted)))
    for each in wanted:
        kinds, loss = ["pack", "spread"], each.loss
        if scheduler == "kai-scheduler":
            kinds, loss = ["pack"], "KAI keeps nothing else out of the domain."
        elif "spec" in each.holder:  # A clique has no replicas to spread.
            kinds = ["pack"]
        constraint = {kind: {"required": levels[each.label]} for kind in kinds}
        each.holder["topologyConstraint"] = named | constraint
        if loss:
            draft.warn(each.path, f"becomes {' and '.join(kinds)}. {loss}")


def _levels(draft: Draft, labels: list[str]) -> tuple[Json, dict[str, str]]:
    if all(label in _BUILT_IN for label in labels):
        return {}, _BUILT_IN
    levels = dict(zip(labels, ("slice", "exclusive")[-len(labels) :], strict=True))
    # It is cluster-wide, so it is named after the labels, and any set may share it.
    title = "".join(c if c.isalnum() or c == "." else "-" for c in "/".join(labels).lower())
    head = {"apiVersion": names.API_VERSION, "kind": crds.TOPOLOGY.name}
    spec = {"levels": [{"domain": level, "key": label} for label, level in levels.items()]}
    draft.extra_objects.append(head | {"metadata": {"name": title}, "spec": spec})
    return {"topologyName": title}, levels
