"""Objects as earlier releases stored them, in `tests/stored/`. Those files never change."""

import asyncio
import json
from pathlib import Path

import pytest

from tests.builders import is_ready, uids, version_of
from tests.rig import Rig
from tests.simulator.api import key
from tests.simulator.world import NAMESPACE, PLURALS, World, simulated

STORED = Path(__file__).parents[2] / "stored"
RELEASES = sorted(STORED.glob("*.jsonl"))
WITH_SHARES = [path for path in RELEASES if "GPUReservation" in path.read_text()]
WITHOUT_CLOCKS = [path for path in RELEASES if path.stem == "0.1.0"]


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def upgraded(request):
    rig = Rig(nodes=8)
    for line in request.param.read_text().splitlines():
        rig.put(json.loads(line))
    rig.uid_prefix = "later"
    rig.advance(30 * 86_400)
    rig.restart()
    return rig


def test_an_upgrade_changes_no_pod(upgraded):
    before = upgraded.all("Pod")
    upgraded.wait(7199)
    assert upgraded.all("Pod") == before
    assert upgraded.condition("Updated", "serving")["status"] == "True"


def test_what_was_idle_starts_after_an_upgrade(upgraded):
    upgraded.settle()
    upgraded.scale("PodCliqueSet", "zero", 1)
    upgraded.scale("PodClique", "serving-0-idle", 1)
    upgraded.converge()
    assert len(upgraded.released("zero")) == len(upgraded.released("serving-0-idle")) == 1


@pytest.mark.parametrize("upgraded", WITHOUT_CLOCKS, ids=lambda path: path.stem, indirect=True)
def test_the_clocks_start_at_the_upgrade_and_know_what_had_run(upgraded):
    upgraded.wait(4 * 3600)
    failures = {
        gang["metadata"]["name"]: gang["spec"]["lastFailure"]["reason"]
        for gang in upgraded.all("PodGang")
        if "lastFailure" in gang["spec"]
    }
    assert failures == {"starting-0": "StartupTimeout", "degraded-0": "MinAvailableBreached"}


@pytest.mark.parametrize("release", WITH_SHARES, ids=lambda path: path.stem)
@simulated
async def test_a_reservation_and_a_paused_rollout_carry_on_after_an_upgrade(release):
    world = World()
    api = world.api
    for line in release.read_text().splitlines():
        body = json.loads(line)
        plural = PLURALS.get(body["kind"], body["kind"].lower() + "s")
        api.tables.setdefault(plural, {})[key(body)] = body
        api.version = max(api.version, int(body["metadata"]["resourceVersion"]))
    pods, (reservation,) = api.all("pods"), api.all("gpureservations")
    services = api.all("services")
    assert {version_of(pod) for pod in world.pods("paused")} >= {"1", "2"}
    await asyncio.sleep(30 * 86_400)
    async with world.running():
        await asyncio.sleep(86_400)
        assert (api.all("pods"), api.all("services")) == (pods, services)
        assert [each["spec"] for each in api.all("gpureservations")] == [reservation["spec"]]
        kept = uids(pod for pod in pods if version_of(pod) != "1") | uids(world.pods("serving"))
        handle = api.get("podcliques", NAMESPACE, "shared-0-a")
        api.change("podcliques", handle, {"spec": {"replicas": 4}})
        paused = api.get("podcliquesets", NAMESPACE, "paused")
        api.change("podcliquesets", paused, {"spec": {"updateStrategy": {"paused": False}}})
        await asyncio.sleep(600)
        assert {version_of(pod) for pod in world.ready("paused")} == {"2"}
        assert len(world.ready("shared")) == 4
        assert uids(api.all("gpureservations")) == uids([reservation])
        assert kept <= uids(api.all("pods"))


@pytest.mark.parametrize(
    "case", ["rg woken", "rg idled", "ranked rollback grown", "ranked surplus bad"]
)
def test_a_model_that_was_resized_or_half_rolled_keeps_its_pods(case):
    """`rg` is under RestartGang, `ranked` refers to its ranks, and version 2 is never ready."""
    rig = Rig(nodes=14)
    for name, kind, body in map(
        json.loads, (STORED / "midway-0566225.ndjson").read_text().splitlines()
    ):
        if name == case:
            rig.put(body, kind)
    rig.uid_prefix = "later"
    rig.advance(40)
    rig.restart()
    before = uids(filter(is_ready, rig.pods()))
    for _ in range(2):
        rig.converge(lambda pod: version_of(pod) != "2")
        rig.wait(60)
    assert before and before <= uids(rig.pods())
