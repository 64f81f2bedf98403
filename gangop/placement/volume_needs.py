"""The volumes of a pod that bear on where it can run."""

from collections.abc import Iterator
from typing import NamedTuple

from gangop.api.schema import Json
from gangop.placement.selectors import Selector

# For each in-tree kind of disk: the field that names one, and the CSI driver that attaches it.
DISKS = {
    "awsElasticBlockStore": ("volumeID", "ebs.csi.aws.com"),
    "azureDisk": ("diskURI", "disk.csi.azure.com"),
    "cinder": ("volumeID", "cinder.csi.openstack.org"),
    "gcePersistentDisk": ("pdName", "pd.csi.storage.gke.io"),
    "iscsi": ("iqn", ""),
    "portworxVolume": ("volumeID", "pxd.portworx.com"),
    "rbd": ("image", ""),
    "vsphereVolume": ("volumePath", "csi.vsphere.vmware.com"),
}
_ONE_WRITER = ("gcePersistentDisk", "iscsi", "rbd")


class Traits(NamedTuple):
    """What a claim asks of a volume, or what a volume offers."""

    storage_class: str
    size: int
    access_modes: frozenset[str] = frozenset()
    volume_mode: str = "Filesystem"
    attributes_class: str = ""


class Unbound(NamedTuple):
    """A claim that gets its volume only when a pod that uses it is scheduled."""

    traits: Traits
    selector: Selector = ()
    provisioning: bool = False
    """Whether a node has been selected, so that no volume that exists will be used."""


class VolumeNeed(NamedTuple):
    id: str = ""
    """The same for all who use the volume. It is empty for one that only this pod can use."""
    driver: str = ""
    unbound: Unbound | None = None
    one_pod: bool = False
    """ReadWriteOncePod."""
    exclusive: bool = False
    """Whether no other pod on the node may use it."""
    near: tuple[str, ...] = ()
    """The node labels in which its users must agree, as it is not known yet where it will be."""


class Mount(NamedTuple):
    """An entry of `spec.volumes`. The tracker of volumes turns it into a `VolumeNeed`."""

    name: str = ""
    """The claim's name, or the volume's if it is ephemeral."""
    ephemeral: bool = False
    disk: VolumeNeed | None = None
    read_only: bool = False

    def claim(self, pod: str) -> str:
        return f"{pod}-{self.name}" if self.ephemeral else self.name


def mounts(spec: Json) -> Iterator[Mount]:
    """The scheduler ignores all other kinds, such as image volumes and inline CSI volumes."""
    for volume in spec.get("volumes") or ():
        if claim := volume.get("persistentVolumeClaim"):
            yield Mount(claim["claimName"], read_only=bool(claim.get("readOnly")))
        elif volume.get("ephemeral"):
            yield Mount(volume["name"], ephemeral=True)
        for kind in filter(volume.get, sorted(DISKS.keys() & volume.keys())):
            disk, (field, driver) = volume[kind], DISKS[kind]
            name = "/".join(filter(None, (driver or kind, disk.get("pool"), disk.get(field))))
            writes = kind in _ONE_WRITER and not disk.get("readOnly")
            exclusive = writes or kind == "awsElasticBlockStore"
            yield Mount(disk=VolumeNeed(name, driver, exclusive=exclusive))
