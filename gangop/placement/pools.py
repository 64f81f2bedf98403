"""Devices in a fabric pool, which several nodes can reach and only one can have."""

from collections.abc import Sequence

from gangop.placement import allocator, device_fit
from gangop.placement.allocator import Allocator
from gangop.placement.needs import Shape
from gangop.placement.trial import Trial


class PoolAllocator:
    """Gives a device to every request that is promised anywhere, so that a pool counts once."""

    def __init__(self, trial: Trial) -> None:
        self._trial, self._catalog = trial, trial.cluster.catalog
        self._allocator = Allocator(self._catalog)
        for name in trial.cluster.nodes:
            state = trial.state(name)
            for pods in device_fit.promised(state, self._catalog) if state.occupants else ():
                self._allocator.keep_promises(pods, state)

    def _allocate(self, shape: Shape, node: str, *, from_pool: bool) -> bool:
        """Takes one pod's devices if it can. Without `from_pool`, only the node's own will do."""
        self._catalog.checkpoint()
        state = self._trial.state(node)
        wanted = allocator.demand(shape.requests, state, self._catalog)
        if not from_pool:
            local = {device.id for device in state.devices}
            own = {
                k: tuple(d for d in each if d.id in local) for k, each in wanted.selected.items()
            }
            if any(each.takes_all for need in wanted.needs for each in need.alternatives):
                return False
            wanted = wanted._replace(selected=own)
        return self._allocator.allocate(wanted, state) is not None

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
