"""Stage 2, Observe devices: finds which pods wait for a device, and lets those that can go on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from gangop.planning.devices import binding, preflight
from gangop.planning.devices.binding import Binding
from gangop.planning.devices.preflight import Preflight
from gangop.planning.model.actions import Write
from gangop.planning.model.results import StageResult
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import GangKey, Workload


@dataclass(frozen=True, kw_only=True)
class DeviceWaits(StageResult):
    bindings: Mapping[GangKey, Binding]
    preflights: Mapping[GangKey, Preflight]


def observe_devices(
    snapshot: Snapshot, workloads: Sequence[Workload], now: datetime
) -> DeviceWaits:
    gangs = [gang for workload in workloads for gang in workload.gangs]
    bindings = {gang.key: binding.observe(snapshot, gang, now) for gang in gangs}
    # A frozen gang's barrier containers stay closed, as its spec may not say what they wait for.
    preflights = {gang.key: Preflight() for gang in gangs}
    preflights |= {g.key: preflight.observe(snapshot, g) for w in workloads for g in w.active_gangs}
    writes: list[Write] = [w for each in bindings.values() for w in each.writes]
    writes += (write for each in preflights.values() for write in each.writes)
    return DeviceWaits(bindings=bindings, preflights=preflights, writes=writes)
