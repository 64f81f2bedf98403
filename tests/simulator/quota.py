"""A ResourceQuota on pods: admission charges it at once, and its controller refunds it later."""

import asyncio

from gangop.kube.client import ApiError
from tests.builders import quota
from tests.simulator.api import is_finished, key
from tests.simulator.world import NAMESPACE

RECOUNT_SECONDS = 0.1


class PodQuota:
    def __init__(self, world, pods):
        self._api, self._admit = world.api, world.api.admit
        world.apply(quota(pods))
        self._recount()
        world.api.admit = self._check
        world.api.listeners.append(self._on_change)

    def _stored(self):
        return self._api.get("resourcequotas", NAMESPACE, "limit")

    def _check(self, plural, body):
        self._admit(plural, body)
        if plural == "pods" and key(body)[0] == NAMESPACE and (stored := self._stored()):
            used, hard = (int(stored["status"][part]["pods"]) for part in ("used", "hard"))
            if used >= hard:
                raise ApiError(403, "Forbidden", f"exceeded quota: limit, limited: pods={hard}")

    def _on_change(self, plural, old, new):
        if plural == "pods" and old is None:
            self._recount()
        elif plural == "pods" and (new is None or is_finished(new)):
            asyncio.get_running_loop().call_later(RECOUNT_SECONDS, self._recount)

    def _recount(self):
        if stored := self._stored():
            used = sum(key(p)[0] == NAMESPACE and not is_finished(p) for p in self._api.all("pods"))
            status = {"hard": stored["spec"]["hard"], "used": {"pods": str(used)}}
            self._api.change("resourcequotas", stored, {"status": status})
