"""Devices in a fabric pool, which several nodes can reach and only one can have."""

from collections.abc import Sequence

from gangop.placement import device_fit, devices
from gangop.placement.devices import DeviceId
from gangop.placement.needs import Shape
from gangop.placement.trial import Trial


class PoolAllocator:
    """Gives a device to every request that is promised anywhere, so that a pool counts once."""

    def __init__(self, trial: Trial) -> None:
        self._trial, self._catalog = trial, trial.cluster.catalog
        self._holders: dict[DeviceId, Sequence[DeviceId]] = {}
        for name in trial.cluster.nodes:
            state = trial.state(name)
            for options in device_fit.promised(state, self._catalog) if state.occupants else ():
                devices.assign(self._holders, options)

    def _allocate(self, shape: Shape, node: str, *, from_pool: bool) -> bool:
        """Takes one pod's devices if it can. Without `from_pool`, only the node's own will do."""
        state, holders = self._trial.state(node), dict(self._holders)
        local = {device.id for device in state.devices}
        for options in device_fit.wanted(shape.requests, state, self._catalog):
            if not devices.assign(holders, options):
                return False
        if not (from_pool or holders.keys() - self._holders.keys() <= local):
            return False
        self._holders = holders
        return True

    def fill(self, shape: Shape, candidates: Sequence[str], size: int) -> tuple[str, ...]:
        """The first `size` of these nodes that get their devices. Attached devices go first."""
        way: list[str] = []
        for from_pool in (False, True):
            left, full = [], set()
            for node in candidates:
                if len(way) == size:
                    break
                if node not in full and self._allocate(shape, node, from_pool=from_pool):
                    way.append(node)
                else:
                    full.add(node)
                    left.append(node)
            candidates = left
        return tuple(way)
