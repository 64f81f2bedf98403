"""The claims that a podSpec names, which someone else has to create, and what it mounts."""

from collections.abc import Iterator
from typing import NamedTuple

from gangop.api.schema import Json
from gangop.manifests.documents import Path, dig, entries, walk

DEVICES, VOLUME = "ResourceClaim", "PersistentVolumeClaim"
_FIELDS = (
    (DEVICES, "resourceClaims", ("resourceClaimName",)),
    (VOLUME, "volumes", ("persistentVolumeClaim", "claimName")),
)


class Named(NamedTuple):
    kind: str
    name: str
    path: Path


def mounted(holder: object) -> set[str]:
    """The names of the volumes that the containers in it use."""
    uses = ("volumeMounts", "name"), ("volumeDevices", "name")
    return {str(value) for path, value in walk(holder) if path[-3::2] in uses}


def named(pod_spec: Json) -> Iterator[Named]:
    for kind, key, field in _FIELDS:
        for index, entry in entries(pod_spec, key):
            if name := dig(entry, *field):
                yield Named(kind, str(name), (key, index, *field))
