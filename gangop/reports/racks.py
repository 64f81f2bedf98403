"""Which gang is on which node, rack by rack."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gangop.api.topology import BUILT_IN_LEVELS
from gangop.reports.objects import is_ready, label, name_of
from gangop.reports.scene import Scene
from gangop.reports.words import natural

MOST_UNUSED = 8


class Slot(NamedTuple):
    node: str
    gangs: list[str]
    state: str
    """Cordoned, not ready, or nothing."""


class Rack(NamedTuple):
    name: str
    slots: list[Slot]

    @property
    def used(self) -> int:
        return sum(bool(slot.gangs) for slot in self.slots)


class Floor(NamedTuple):
    key: str | None
    """The node label that tells the racks apart."""
    racks: list[Rack]
    left_out: int


def rack_label(
    topologies: Iterable[Mapping[str, str]], nodes: Sequence[Mapping[str, str]]
) -> str | None:
    """Of the level `rack`, the NVLink domain and the zone, the first label that some node has."""
    named = (levels.get("rack") for levels in topologies)
    usual = *named, BUILT_IN_LEVELS["nvlink"], BUILT_IN_LEVELS["zone"]
    return next((key for key in usual if key and any(each.get(key) for each in nodes)), None)


def of(scene: Scene, key: str | None = None) -> Floor:
    nodes = {name_of(node): node for node in scene.all("Node")}
    labels = [node["metadata"].get("labels") or {} for node in nodes.values()]
    key = key or rack_label([scene.levels], labels)
    gangs: dict[str, list[str]] = {}
    for gang in scene.gangs:
        for name in gang.nodes:
            gangs.setdefault(name, []).append(gang.name)
    slots: dict[str, list[Slot]] = {}
    for name in sorted(nodes.keys() | gangs.keys(), key=natural):
        rack = state = ""
        if node := nodes.get(name):
            rack, closed = label(node, key or ""), node.get("spec", {}).get("unschedulable")
            state = "cordoned" if closed else "" if is_ready(node) else "not ready"
        if rack or name in gangs:
            slots.setdefault(rack, []).append(Slot(name, gangs.get(name, []), state))
    racks = [Rack(name, slots[name]) for name in sorted(slots, key=natural)]
    unused = [rack for rack in racks if not rack.used]
    shown = [rack for rack in racks if rack.used] + unused[:MOST_UNUSED]
    return Floor(key, shown, len(racks) - len(shown))
