"""Reads which slot of a set a pod is in, from marks that anyone can copy or edit."""

import sys
from collections.abc import Mapping
from typing import NamedTuple

from gangop.api import names
from gangop.api.crds import SET
from gangop.api.schema import Json
from gangop.planning.model.records import Slot


class Identity(NamedTuple):
    slot: Slot | None = None
    attempt: int = 0
    revision: str = ""


def read(raw: Json) -> Identity:
    """The annotation counts, unless only the labels agree with the hostname, which is immutable."""
    meta = raw["metadata"]
    labels: Mapping[str, str] = meta.get("labels", {})
    labelled = [labels.get(label, "") for label in names.IDENTITY_LABELS]
    annotated = meta.get("annotations", {}).get(names.IDENTITY, "").split("/")[: len(labelled)]
    if len(annotated) < len(labelled) or annotated == labelled:
        return _parsed(labelled)
    first, second = _parsed(annotated), _parsed(labelled)
    return second if _is_named_for(raw, second) and not _is_named_for(raw, first) else first


def has_set(meta: Json) -> bool:
    """Whether it says that a set controls it. `Cache.owner_of` tells whether that set exists."""
    owners = meta.get("ownerReferences", ())
    return any(each["kind"] == SET.name and each.get("controller") for each in owners)


def set_name(raw: Json, slot: Slot, has_set: bool) -> str | None:
    """The set whose Services select the pod. With no set for an owner, its hostname must agree."""
    name = raw["metadata"].get("labels", {}).get(names.SET)
    if not name:
        return None
    in_set = has_set or raw["spec"].get("subdomain") == names.join(name, slot.replica)
    return sys.intern(name) if in_set and (has_set or _is_named_for(raw, Identity(slot))) else None


def _parsed(values: list[str]) -> Identity:
    replica, group_replica, clique, index, attempt, revision = values
    try:
        place = int(replica), int(group_replica) if group_replica else None
        return Identity(Slot(*place, sys.intern(clique), int(index)), int(attempt), revision)
    except ValueError:
        return Identity(revision=revision)


def _is_named_for(raw: Json, identity: Identity) -> bool:
    """The hostname is <subdomain>[-<group>-<j>]-<clique>-<k>, and the subdomain is <set>-<i>."""
    slot, spec = identity.slot, raw["spec"]
    subdomain, hostname = spec.get("subdomain", ""), spec.get("hostname", "")
    if slot is None or not subdomain.endswith(f"-{slot.replica}"):
        return False
    ending = names.join(slot.group_replica, slot.clique, slot.pod_index)
    if slot.group_replica is None:
        return bool(hostname == f"{subdomain}-{ending}")
    return bool(hostname.removeprefix(f"{subdomain}-").endswith(f"-{ending}"))
