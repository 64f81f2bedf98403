"""Watches NVIDIA's driver, to learn whether it blocks on numNodes.

Anyone can copy its Deployment or its pods, so they count only in a namespace where a
ClusterRoleBinding gives out the role of the driver's daemons.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

from gangop.kube import resources
from gangop.kube.client import Client
from gangop.kube.informer import Informer
from gangop.kube.resources import Json
from gangop.kube.store import Store
from gangop.operator.cache import nvidia_parsing
from gangop.operator.cache.nvidia_parsing import RECORD
from gangop.planning.model import driver_mode
from gangop.planning.model.driver_mode import Daemon, DriverMode
from gangop.planning.model.records import Pod
from gangop.planning.model.snapshot import Config


class DriverWatch:
    def __init__(self, client: Client, config: Config, informers: dict[str, Informer[Any]]) -> None:
        self.mode = self._given = config.driver
        self.on_change: Callable[[], None] = lambda: None
        self.listeners: list[Callable[[], None]] = []
        self._own_namespace = config.own_namespace
        self._homes = frozenset[str]()
        self._daemon_of: dict[str, Daemon] = {}
        self._daemons: dict[str, Counter[Daemon]] = {}
        self._bindings = Store(
            nvidia_parsing.binding, keeps=lambda raw: bool(nvidia_parsing.homes(raw))
        )
        self._deployments = Store(
            nvidia_parsing.deployment,
            {"namespace": lambda each: (each.namespace,)},
            keeps=nvidia_parsing.is_controller,
        )
        self.record = Store(nvidia_parsing.record)
        watches: list[Informer[Any]] = [
            Informer(client, resources.CLUSTER_ROLE_BINDINGS, self._bindings),
            Informer(client, resources.DEPLOYMENTS, self._deployments),
            Informer(
                client, resources.CONFIG_MAPS, self.record, only=RECORD, within=self._own_namespace
            ),
        ]
        for informer in watches:
            # Not by kind, or `gangop check` would list every object of these kinds.
            informers[informer.resource.qualified_name] = informer
            informer.if_forbidden = "gangop may not learn the mode of NVIDIA's driver"
            informer.store.on_change(self._decide)
        informers["Pod"].store.on_read(self._read_pod)
        informers["Pod"].store.on_change(self._on_pod)

    @property
    def remembered(self) -> DriverMode:
        found = self.record.get(self._own_namespace, RECORD)
        return found.mode if found else self._given

    def _read_pod(self, raw: Json) -> None:
        if (daemon := nvidia_parsing.daemon(raw)) and raw["metadata"]["uid"] not in self._daemon_of:
            self._daemon_of[raw["metadata"]["uid"]] = daemon
            self._count(raw["metadata"]["namespace"], daemon, 1)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and not (new and new.uid == old.uid) and old.uid in self._daemon_of:
            self._count(old.namespace, self._daemon_of.pop(old.uid), -1)

    def _count(self, namespace: str, daemon: Daemon, step: int) -> None:
        counts = self._daemons.setdefault(namespace, Counter())
        before = len(counts)
        counts[daemon] += step
        if not counts[daemon]:
            del counts[daemon]
        if not counts:
            del self._daemons[namespace]
        if len(counts) != before and namespace in self._homes:
            self._decide()

    def _decide(self, *_: object) -> None:
        self._homes = homes = frozenset(home for each in self._bindings for home in each.homes)
        found = (each for home in homes for each in self._deployments.find("namespace", home))
        controllers = [each.controller for each in found if not each.deleting]
        daemons = [daemon for home in homes for daemon in self._daemons.get(home, ())]
        mode = driver_mode.decide(controllers, daemons, self.remembered)
        if mode != self.mode:
            self.mode = mode
            for listener in (self.on_change, *self.listeners):
                listener()
