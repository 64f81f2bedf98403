"""A user's shell on the simulator, in which printed commands run as they are."""

import asyncio
import contextlib
import json
from datetime import datetime, timedelta

import pytest

from gangop.cli import reading
from gangop.cli.options import Target, plain_errors
from gangop.kube.client import ApiError
from tests import commands
from tests.builders import condition
from tests.reports import kubectl
from tests.simulator import clock, world
from tests.simulator.api import is_finished, parse
from tests.simulator.link import Link
from tests.simulator.world import NAMESPACE, World


class _Link(Link):
    """Adds Kueue's Workloads, watches that end, and what only the command line asks for."""

    async def _once(self, method, path, body, query, content_type):
        if path.count("/") <= 3 and path.startswith("/apis/"):
            raise ApiError(404, "NotFound", "no such API")
        if parse(path)[0] == "workloads":
            return self._api.request(method, path, body, query, content_type)
        if query.get("fieldSelector", "").startswith("spec.nodeName!="):
            page = await super()._once(method, path, body, {}, content_type)
            bound = [p for p in page["items"] if "nodeName" in p["spec"] and not is_finished(p)]
            return page | {"items": bound}
        if query.get("fieldSelector") == "type=Warning":
            query = {}
        return await super()._once(method, path, body, query, content_type)

    async def watch(self, resource, version, selectors=None, namespace=""):
        if "timeoutSeconds" not in (selectors or ()):
            async for event in super().watch(resource, version, selectors, namespace):
                yield event


class Shell:
    """The operator and the controllers run only while one of its methods passes time."""

    def __init__(self, runner, cluster, patch):
        self._runner, self.world, self.api = runner, cluster, cluster.api
        self.controllers, self.patch = cluster.controllers, patch
        self.forbidden = set()
        """The plurals that the user may not read."""

    def now(self):
        return clock.now()

    def wait(self, seconds):
        self._runner.run(asyncio.sleep(seconds))

    def until(self, holds, seconds=900):
        self._runner.run(self.world.until(holds, seconds))

    def connect(self, target, job):
        async def authorize(method, path, body):
            if parse(path)[0] in self.forbidden:
                raise ApiError(403, "Forbidden", "it is forbidden")

        link = _Link(self.api, self.world.weather, [authorize])
        with plain_errors(), contextlib.closing(link):
            return self._runner.run(job(link, target.namespace or "default"))

    def run(self, line):
        """One line for a POSIX shell, which may be a pipeline."""
        text = None
        for program, *words in kubectl.pipeline(line):
            if program == "gangop":
                done = commands.gangop(*words)
                assert done.exit_code == 0, done.output
            elif program == "printf":
                assert words[0] == "%s"
                (text,) = words[1:]
            else:
                assert program == "kubectl"
                text = kubectl.run(self, words, text)

    def explain(self, *flags):
        done = commands.gangop("explain", "s", "-n", NAMESPACE, *flags)
        assert done.exit_code in (0, 3), done.output
        return json.loads(done.stdout) if flags else done.stdout

    def apply(self, *bodies, namespace=NAMESPACE):
        for body in bodies:
            self.world.apply(body, namespace)

    def change(self, plural, name, patch):
        where = "" if plural == "nodes" else NAMESPACE
        self.api.change(plural, self.api.get(plural, where, name), patch)

    def pod(self, hostname):
        (pod,) = (p for p in self.world.pods(hostname) if p["spec"]["hostname"] == hostname)
        return pod

    def status(self):
        return self.world.status("s")

    def has(self, reason):
        """Whether the set gives this reason, or one of its gangs does."""
        gangs = (g for g in self.api.all("podgangs") if g["spec"]["podCliqueSet"] == "s")
        updated = condition({"status": self.status()}, "Updated")
        return any(
            s.get("reason") == reason for s in (self.status(), updated, *map(_status, gangs))
        )

    def is_up(self, name="s"):
        """Every pod is ready on the revision that the set is held at, or else on its template."""
        owner = self.api.get("podcliquesets", NAMESPACE, name)
        status, is_pinned = _status(owner), "rollbackTo" in owner["spec"].get("updateStrategy", ())
        if status.get("observedGeneration") != owner["metadata"]["generation"]:
            return False
        if condition(owner, "Complete").get("status") == "True":
            return True
        return (
            all(condition(owner, kind).get("status") == "True" for kind in ("Ready", "Updated"))
            and 0 < status["pods"] == status["readyPods"] == len(self.world.ready(f"{name}-"))
            and status.get("reason") in (None, "RolloutPaused" if is_pinned else None)
        )


def _status(body):
    return body.get("status", {})


@contextlib.contextmanager
def opened():
    with clock.runner() as runner, pytest.MonkeyPatch.context() as patch:
        loop = runner.get_loop()

        class Clock(datetime):
            now = staticmethod(lambda _=None: clock.EPOCH + timedelta(seconds=loop.time()))

        # A test acts between two runs of the loop, when there is no running one to ask.
        patch.setattr(asyncio, "get_running_loop", lambda: loop)
        patch.setattr(reading, "datetime", Clock)
        patch.setattr(world, "Link", _Link)
        shell, stack = Shell(runner, World(), patch), contextlib.AsyncExitStack()
        patch.setattr(Target, "run", lambda target, job: shell.connect(target, job))
        runner.run(stack.enter_async_context(shell.world.running()))
        try:
            yield shell
        finally:
            runner.run(stack.aclose())
