"""A control plane with nodes and no kubelets, and what is measured on it."""

import asyncio
import contextlib
import ctypes
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import orjson

from e2e.cluster import RESOURCES
from gangop.cli.sandbox import prepare
from gangop.kube import resources
from gangop.kube.client import Client
from gangop.kube.credentials import Credentials
from gangop.kube.resources import Resource
from gangop.planning.status import write_delay
from gangop.sandbox import lifecycle, nodes
from gangop.sandbox.processes import spawn, stopping

KINDS = RESOURCES | {"Job": Resource("batch/v1", "Job", "jobs")}
GANGOP, JOBS, MANAGER = "gangop", "job-controller", "kube-controller-manager"
# Longer than any write that gangop puts off.
QUIET_SECONDS = write_delay.AT_LEISURE.total_seconds() + 1


class Process:
    def __init__(self, pid):
        self.pid, self._files = pid, Path(f"/proc/{pid}")

    @property
    def command(self):
        return (self._files / "cmdline").read_text().split("\0")[:-1]

    def children(self):
        """By the name of their program."""
        found = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):  # Any process may end meanwhile.
                if int(stat.read_text().rpartition(")")[2].split()[1]) == self.pid:
                    child = Process(int(stat.parent.name))
                    found[Path(child.command[0]).name] = child
        return found

    def cpu(self):
        """In seconds, from the process's own clock, as /proc counts only in hundredths."""
        clock = ctypes.c_int()
        assert ctypes.CDLL(None).clock_getcpuclockid(self.pid, ctypes.byref(clock)) == 0
        return time.clock_gettime(clock.value)

    def megabytes(self):
        """The most that has ever been resident."""
        status = (self._files / "status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


class Stand:
    def __init__(self, layout, client):
        self.layout, self.client = layout, client
        self.bound, self.released = {}, {}
        """By namespace and pod name, when the watch showed it."""
        self._audit = (layout.logs / "audit.log").open("rb")
        self._writes = Counter()
        self.processes = Process(layout.supervisor()).children()

    def cpu(self):
        """The seconds so far, by program."""
        return Counter({name: each.cpu() for name, each in self.processes.items()})

    async def watch(self):
        version = (await self.client.request("GET", resources.PODS.path()))["metadata"]
        version = version["resourceVersion"]
        while True:
            async for event in self.client.watch(resources.PODS, version):
                meta, spec = event["object"]["metadata"], event["object"].get("spec", {})
                version, namespace = meta["resourceVersion"], meta.get("namespace")
                if event["type"] == "DELETED":  # Its replacement may have the same name.
                    own = self.bound[namespace]
                    own[meta["uid"]] = own.pop(meta["name"])
                if event["type"] == "DELETED" or "deletionTimestamp" in meta:
                    continue
                for moments, holds in (
                    (self.bound, spec.get("nodeName")),
                    (self.released, namespace and not spec.get("schedulingGates")),
                ):
                    if holds:
                        moments.setdefault(namespace, {}).setdefault(meta["name"], time.monotonic())

    async def create(self, bodies, namespace=""):
        paths = ((KINDS[body["kind"]].path(namespace), body) for body in bodies)
        await asyncio.gather(*(self.client.request("POST", *each) for each in paths))

    async def namespace(self, name):
        await self.create([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}])
        while not await self.client.get(resources.SERVICE_ACCOUNTS, name, "default"):
            await asyncio.sleep(0.05)

    async def launch(self, namespace, bodies, pods):
        """The seconds until that many pods are bound."""
        await self.namespace(namespace)
        started = time.monotonic()
        await self.create(bodies, namespace)
        return await self.until_bound(namespace, pods) - started

    async def until_bound(self, namespace, pods):
        async with asyncio.timeout(1200):
            while len(self.bound.get(namespace, ())) < pods:
                await asyncio.sleep(0.02)
        return max(self.bound[namespace].values())

    def writes(self, agent):
        """By resource, those so far but for Events and Leases. Dry runs and failures count."""
        while (line := self._audit.readline()).endswith(b"\n"):
            entry = orjson.loads(line)
            about = entry.get("objectRef", {})
            if about.get("resource") not in ("events", "leases"):
                what = "/".join(filter(None, map(about.get, ("resource", "subresource"))))
                self._writes[entry.get("userAgent", "").rpartition("/")[2], what] += 1
        self._audit.seek(-len(line), os.SEEK_CUR)
        return Counter({what: n for (who, what), n in self._writes.items() if who == agent})

    async def quiet(self, agent, seconds=QUIET_SECONDS):
        seen, since = None, time.monotonic()
        while time.monotonic() - since < seconds:
            await asyncio.sleep(0.5)
            if seen != (seen := self.writes(agent)):
                since = time.monotonic()
        return seen

    @contextlib.asynccontextmanager
    async def operator(self, *flags):
        log = self.layout.logs / f"operator-{time.monotonic()}.log"
        runner = os.environ.get("GANGOP_BENCH_RUNNER", "").split()
        command = [sys.executable, *runner, "-m", "gangop", "run", *flags]
        with stopping(spawn(command, log, {"KUBECONFIG": str(self.layout.kubeconfig)}), 60) as run:
            while "Watching " not in log.read_text():
                assert run.poll() is None, log.read_text()
                await asyncio.sleep(0.05)
            self.processes[GANGOP] = Process(run.pid)
            yield self.processes[GANGOP]
            del self.processes[GANGOP]
        assert "Traceback" not in log.read_text(), log.read_text()

    @contextlib.contextmanager
    def job_controller_alone(self):
        """Pauses the controller manager, for one that runs only what Jobs need."""
        whole = self.processes[MANAGER]
        command = [each for each in whole.command if not each.startswith("--controllers=")]
        command.append("--controllers=job-controller,serviceaccount-controller")
        os.kill(whole.pid, signal.SIGSTOP)
        try:
            with stopping(spawn(command, self.layout.logs / "job-controller.log"), 0) as run:
                self.processes[MANAGER] = Process(run.pid)
                yield
        finally:
            self.processes[MANAGER] = whole
            os.kill(whole.pid, signal.SIGCONT)


@contextlib.asynccontextmanager
async def standing(size, *, watched=True):
    """Each run has a control plane of its own, so that none inherits another's objects."""
    options = await asyncio.to_thread(prepare, racks=0, driver="none", audit=True, simulate=False)
    with (
        tempfile.TemporaryDirectory() as scratch,
        lifecycle.temporary(Path(scratch, "s"), options) as layout,
    ):
        async with Client(Credentials(str(layout.kubeconfig))) as client:
            client.user_agent = "bench"
            stand = Stand(layout, client)
            await stand.create([nodes.node(f"node-{k}", f"rack-{k // 20}") for k in range(size)])
            watch = asyncio.create_task(stand.watch() if watched else asyncio.sleep(0))
            try:
                yield stand
            finally:
                watch.cancel()
