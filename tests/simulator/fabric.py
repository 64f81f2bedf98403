"""A DRA driver whose devices must be attached before their pod may bind."""

import asyncio

from gangop.sandbox import device_knobs
from tests.simulator import clock
from tests.simulator.api import key, uid
from tests.simulator.scheduler import results

DRIVER, ATTACHED, FAILED = "fabric.example.com", "Attached", "AttachFailed"
GANG_READY = "gangop.io/gang-ready"


class Fabric:
    def __init__(self, world, awaits_gang):
        self._world, self._api = world, world.api
        self._conditions = [ATTACHED, GANG_READY] if awaits_gang else [ATTACHED]
        self.failures = 0
        """How many of the next attachments fail."""
        world.apply(device_knobs.device_class(DRIVER, f"device.driver == '{DRIVER}'"))
        world.api.listeners.append(self._on_change)

    def publish(self, node, count):
        binding = {"bindingConditions": self._conditions, "bindingFailureConditions": [FAILED]}
        devices = [{"name": f"f{k}", "bindsToNode": True, **binding} for k in range(count)]
        name = f"{node}.{DRIVER}"
        spec = {"driver": DRIVER, "nodeName": node, "pool": {"name": name}, "devices": devices}
        self._world.apply({"kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec})

    def _on_change(self, plural, old, new):
        if plural == "resourceclaims" and old and new and _mine(new) and not _mine(old):
            delay = 4 * self._world.weather.draw("attach")
            asyncio.get_running_loop().call_later(delay, self._attach, new)

    def _attach(self, allocated):
        claim = self._api.get("resourceclaims", *key(allocated))
        if not (claim and uid(claim) == uid(allocated) and _mine(claim)):
            return
        outcome, self.failures = FAILED if self.failures else ATTACHED, max(self.failures - 1, 0)
        met = {"type": outcome, "status": "True", "lastTransitionTime": clock.stamp()}
        devices = [
            {part: each[part] for part in ("driver", "pool", "device")} | {"conditions": [met]}
            for each in _mine(claim)
        ]
        path = "/api/v1/namespaces/{}/resourceclaims/{}/status".format(*key(claim))
        patch = {"status": {"devices": devices}}
        self._api.request("PATCH", path, patch, None, "application/apply-patch+yaml")


def _mine(claim):
    return [each for each in results(claim) if each["driver"] == DRIVER]
