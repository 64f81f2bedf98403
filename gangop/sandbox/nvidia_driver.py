"""Plays NVIDIA's ComputeDomain driver: its controller, its node plugins and its IMEX daemons.

A node joins the domain that a pod bound to it claims. In the default mode its pod then starts. In
the blocking mode no pod starts until exactly numNodes nodes have joined. A domain keeps the mode
that the controller's Deployment had when its DaemonSet was made.
"""

import asyncio
from collections.abc import Callable, Iterator

from gangop.kube import resources
from gangop.kube.client import MERGE_PATCH
from gangop.kube.resources import Json
from gangop.kube.store import Key, key_of
from gangop.kube.workqueue import WorkQueue
from gangop.sandbox import nvidia_install, nvidia_objects
from gangop.sandbox.nodes import NVLINK, is_simulated
from gangop.sandbox.nvidia_objects import DOMAIN_MARK, DRIVER
from gangop.sandbox.world import World, on_either

MODE = "sandbox.gangop.io/driver-mode"


class NvidiaDriver:
    def __init__(self, world: World, mode: str) -> None:
        self._world = world
        self._mode = mode
        self._nodes = WorkQueue[str]()
        self._domains = WorkQueue[Key]()
        self.on_progress: Callable[[str], None] = lambda node: None
        on_either(world.nodes, self._on_node)
        on_either(world.pods, lambda pod: self._touch(pod["spec"].get("nodeName")))
        on_either(world.slices, lambda raw: self._touch(raw["spec"].get("nodeName")))
        on_either(world.claims, self._on_claim)
        on_either(world.domains, self._on_domain)
        on_either(world.templates, self._on_template)
        on_either(world.daemon_sets, self._on_daemon_set)

    async def run(self) -> None:
        await asyncio.gather(
            self._world.work(self._nodes, self._sync_node),
            self._world.work(self._domains, self._sync_domain),
        )

    def prepared(self, pod: Json) -> bool:
        """The kubelet's question to the plugin: may this pod's containers be created?"""
        for uid in self._claimed_domains(pod):
            domain = self._domain(uid, pod) or {}
            joined = domain.get("status", {}).get("nodes", ())
            if pod["spec"]["nodeName"] not in (n["name"] for n in joined if n["status"] == "Ready"):
                return False
        return True

    def _claimed_domains(self, pod: Json) -> Iterator[str]:
        """Yields an empty UID for a claim that cannot be read yet."""
        statuses = pod["status"].get("resourceClaimStatuses", ())
        generated = {each["name"]: each.get("resourceClaimName") for each in statuses}
        for wanted in pod["spec"].get("resourceClaims", ()):
            name = wanted.get("resourceClaimName") or generated.get(wanted["name"]) or ""
            claim = self._world.claims.get(pod["metadata"]["namespace"], name)
            if claim is None:
                yield ""
                continue
            for config in claim["spec"].get("devices", {}).get("config", ()):
                if config.get("opaque", {}).get("driver") == DRIVER:
                    yield str(config["opaque"]["parameters"].get("domainID", ""))

    def _domain(self, uid: str, pod: Json) -> Json | None:
        found = self._world.domains.find("uid", uid)
        namespace = pod["metadata"]["namespace"]
        return next((d for d in found if d["metadata"]["namespace"] == namespace), None)

    def _touch(self, node: str | None) -> None:
        if node:
            self._nodes.add(node)

    def _on_node(self, node: Json) -> None:
        self._touch(node["metadata"]["name"])
        uid = node["metadata"].get("labels", {}).get(DOMAIN_MARK)
        for domain in self._world.domains.find("uid", uid):
            self._domains.add(key_of(domain))

    def _on_claim(self, claim: Json) -> None:
        for user in claim.get("status", {}).get("reservedFor", ()):
            if pod := self._world.pods.get(claim["metadata"]["namespace"], user["name"]):
                self._touch(pod["spec"].get("nodeName"))

    def _on_domain(self, domain: Json) -> None:
        self._domains.add(key_of(domain))
        for node in domain.get("status", {}).get("nodes", ()):
            self._touch(node["name"])

    def _on_template(self, _: Json) -> None:
        for domain in self._world.domains:
            self._domains.add(key_of(domain))

    def _on_daemon_set(self, daemons: Json) -> None:
        uid = daemons["spec"]["selector"].get("matchLabels", {}).get(DOMAIN_MARK)
        for domain in self._world.domains.find("uid", uid):
            self._domains.add(key_of(domain))

    async def _sync_node(self, name: str) -> None:
        world, node = self._world, self._world.nodes.get("", name)
        if node is None or not is_simulated(node):
            return
        self.on_progress(name)
        if not world.slices.get("", nvidia_objects.slice_name(name)):
            body = nvidia_objects.resource_slice(node)
            world.slices.observed(await world.client.create(resources.RESOURCE_SLICES, body))
        wanted = [
            uid
            for pod in world.pods.find("node", name)
            if pod["status"]["phase"] not in ("Succeeded", "Failed")
            for uid in self._claimed_domains(pod)
            if (domain := self._domain(uid, pod)) and "deletionTimestamp" not in domain["metadata"]
        ]
        current = node["metadata"]["labels"].get(DOMAIN_MARK)
        if current not in wanted and (current or wanted):
            patch = {"metadata": {"labels": {DOMAIN_MARK: next(iter(wanted), None)}}}
            path = resources.NODES.path(name=name)
            world.nodes.observed(await world.client.patch(path, patch, MERGE_PATCH))

    async def _sync_domain(self, key: Key) -> None:
        world, domain = self._world, self._world.domains.get(*key)
        if domain is None:
            return
        meta, finalizers = domain["metadata"], domain["metadata"].get("finalizers", [])
        wanted = nvidia_objects.claim_template(domain)
        template = world.templates.get(*key_of(wanted))
        name = nvidia_install.daemon_set_name(meta["uid"])
        daemons = world.daemon_sets.get(nvidia_install.NAMESPACE, name)
        if "deletionTimestamp" in meta and daemons:
            await world.delete(resources.DAEMON_SETS, daemons)
        elif "deletionTimestamp" in meta:
            if template and template["metadata"].get("labels", {}).get(DOMAIN_MARK) == meta["uid"]:
                await world.delete(resources.CLAIM_TEMPLATES, template)
            elif DOMAIN_MARK in finalizers:
                await self._set_finalizers(domain, [f for f in finalizers if f != DOMAIN_MARK])
        elif DOMAIN_MARK not in finalizers:
            await self._set_finalizers(domain, [*finalizers, DOMAIN_MARK])
        elif daemons is None:
            body = nvidia_install.daemon_set(meta["uid"], self._is_blocking(domain, None))
            world.daemon_sets.observed(await world.client.create(resources.DAEMON_SETS, body))
        elif template is None:
            world.templates.observed(await world.client.create(resources.CLAIM_TEMPLATES, wanted))
        elif (status := self._status(domain, daemons)) != domain.get("status"):
            path = resources.COMPUTE_DOMAINS.path(*key, "status")
            world.domains.observed(await world.client.patch(path, {"status": status}, MERGE_PATCH))

    async def _set_finalizers(self, domain: Json, finalizers: list[str]) -> None:
        version = domain["metadata"]["resourceVersion"]
        patch = {"metadata": {"resourceVersion": version, "finalizers": finalizers}}
        path = resources.COMPUTE_DOMAINS.path(*key_of(domain))
        await self._world.client.patch(path, patch, MERGE_PATCH)

    def _is_blocking(self, domain: Json, daemons: Json | None) -> bool:
        if mode := domain["metadata"].get("annotations", {}).get(MODE):
            return bool(mode == "blocking")
        where = nvidia_install.NAMESPACE, nvidia_install.CONTROLLER
        workload = daemons or self._world.deployments.get(*where)
        return nvidia_install.is_blocking(workload) if workload else self._mode == "blocking"

    def _status(self, domain: Json, daemons: Json) -> Json:
        joined = self._world.nodes.find("label", (DOMAIN_MARK, domain["metadata"]["uid"]))
        joined.sort(key=key_of)
        required = domain["spec"].get("numNodes", 0)
        daemons_ready = not self._is_blocking(domain, daemons) or len(joined) == required
        nodes = [
            {
                "name": node["metadata"]["name"],
                "ipAddress": f"192.0.2.{index % 254 + 1}",
                "cliqueID": node["metadata"]["labels"].get(NVLINK, ""),
                "index": index,
                "status": "Ready" if daemons_ready else "NotReady",
            }
            for index, node in enumerate(joined)
        ]
        ready = daemons_ready and len(joined) >= required
        return {"status": "Ready" if ready else "NotReady", "nodes": nodes}
