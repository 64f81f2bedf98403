"""Nodes on which several gangs have failed first."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from gangop.operator.process.suspect_record import RECORD, SuspectRecord, suspects_in
from gangop.planning.scheduling import suspect_nodes
from gangop.planning.scheduling.suspect_nodes import Evidence
from gangop.sandbox.nodes import node
from tests.builders import failure, gang, packed, pin, plain_pod
from tests.rig import Rig, both_paths
from tests.simulator import clock
from tests.simulator.api import Api
from tests.simulator.link import Link, Weather

BAD, HOME = "a-node-0", "gangop-system"
DAY = 24 * 3600


@pytest.fixture
def rig(direct_launch):
    made = Rig(nodes=0, direct_launch=direct_launch)
    made.add_rack("a", 3)
    return made


def fail(rig, *nodes, program="p", **fields):
    """Applies a set, has its gang fail first on these nodes in turn, and deletes it."""
    rig.put(gang("f", 1, pod={"serviceAccountName": program}))
    rig.settle()
    *earlier, last = (failure(name, rig.now, **fields) for name in nodes)
    written = {"lastFailure": last, "earlierFailures": earlier}
    rig.edit("PodGang", "f-0", lambda body: body["spec"].update(written))
    rig.delete_set("f")
    rig.settle()


def condemn(rig, name=BAD, **options):
    for _ in range(3):
        fail(rig, name, **options)


def placed(rig, pods=1, **fields):
    """The nodes that a new set gets."""
    rig.put(gang("s", pods, **fields))
    rig.settle()
    found = {pin(pod) for pod in rig.pods("s-")}
    rig.delete_set("s")
    rig.settle()
    return found


@both_paths
def test_the_third_gang_makes_a_node_the_last_choice_for_a_day(rig):
    for _ in range(2):
        fail(rig, BAD, BAD)
        rig.advance(3600)
    assert placed(rig) == {BAD}
    fail(rig, BAD)
    assert placed(rig, 2) == {"a-node-1", "a-node-2"}
    assert BAD in placed(rig, 3)
    rig.advance(DAY - 2 * 3600 - 1)
    assert placed(rig) != {BAD}
    rig.advance(1)
    assert placed(rig) == {BAD}


def test_a_disruption_is_no_evidence(rig):
    condemn(rig, disruption="EvictionByEvictionAPI")
    assert placed(rig) == {BAD}


def test_a_gang_whose_failures_follow_it_is_no_evidence(rig):
    for program in "pqr":
        fail(rig, BAD, "a-node-1", program=program)
    assert placed(rig) == {BAD}


def test_a_program_that_fails_wherever_it_lands_clears_the_node_for_good(rig):
    landed = []
    for _ in range(8):
        landed += placed(rig)
        fail(rig, landed[-1])
    assert landed == [BAD] * 3 + ["a-node-1"] + [BAD] * 4
    condemn(rig, program="another")
    assert placed(rig) != {BAD}


def test_when_many_nodes_would_be_suspect_none_is(rig):
    rig.add_rack("a", 4)
    for number in range(3):
        assert placed(rig) == {f"a-node-{number}"}
        condemn(rig, f"a-node-{number}", program=f"p{number}")
    assert placed(rig) == {BAD}


def test_a_node_that_is_made_again_starts_afresh(rig):
    condemn(rig)
    assert placed(rig) != {BAD}
    rig.advance(1)
    rig.remove("Node", BAD)
    rig.put(node(BAD, "a"))
    assert placed(rig) == {BAD}


def test_it_changes_the_domain_but_never_breaks_a_required_one(rig):
    condemn(rig)
    rig.add_rack("b", 2)
    assert BAD in placed(rig, 3, **packed("nvlink"))
    rig.add_rack("b", 5)
    assert {name[0] for name in placed(rig, 3, **packed("nvlink"))} == {"b"}


def test_a_gang_that_needs_one_suspect_node_takes_only_one(rig):
    condemn(rig)
    condemn(rig, "a-node-1", program="q")
    assert placed(rig, 2) == {BAD, "a-node-2"}


def test_no_one_is_preempted_to_stay_off_it(rig):
    condemn(rig)
    for name in ("a-node-1", "a-node-2"):
        rig.put(plain_pod(f"on-{name}", gpus=4, nodeName=name))
    assert placed(rig, priority=5) == {BAD}
    rig.put(gang("s", 2, priority=5))
    rig.converge()
    assert BAD in map(pin, rig.pods("s-"))
    assert sum(name.startswith("on-") for _, name in rig.objects) == 1


def test_a_scheduler_that_chooses_the_node_is_given_a_preference(rig):
    condemn(rig)
    rig.put(gang("s", 1, spec={"admission": "Optimistic"}))
    rig.settle()
    elsewhere = {"key": "metadata.name", "operator": "NotIn", "values": [BAD]}
    assert rig.pod("s-0-w-0")["spec"]["affinity"]["nodeAffinity"] == {
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": 100, "preference": {"matchFields": [elsewhere]}}
        ]
    }


def test_what_is_remembered_is_bounded_and_a_crash_loop_crowds_nothing_out():
    now = datetime(2026, 1, 1, tzinfo=UTC)
    old = [Evidence(now - timedelta(hours=1), BAD, f"g{k}", "p") for k in range(3)]
    loop = [Evidence(now, f"n{k % 50}", f"h{k}", "loop") for k in range(5000)]
    kept = suspect_nodes.remembered([*old, *loop], now)
    assert (len(kept), set(kept[-3:])) == (9, set(old))
    sweep = (each._replace(program=each.gang) for each in loop)
    assert len(suspect_nodes.remembered(sweep, now)) == suspect_nodes.MOST_REMEMBERED


def keep(rig, api, seconds):
    """Runs the record for that long, from the rig's time. Returns how often it wrote."""
    link, start, writes = Link(api, Weather(0)), rig.now, []

    async def apply(*arguments):
        writes.append(arguments)
        return await Link.apply(link, *arguments)

    async def run():
        def now():
            rig.now = start + (clock.now() - clock.EPOCH)
            return rig.now

        record = SuspectRecord(link, HOME, rig.operator.admission.tracker.suspects, now)
        task = asyncio.create_task(record.keep())
        await asyncio.sleep(seconds)
        assert not task.done(), task.exception()
        task.cancel()

    link.apply = apply
    clock.run(run())
    return len(writes)


def test_the_record_outlasts_a_restart_and_is_written_only_for_news(rig):
    api = Api()
    assert keep(rig, api, 60) == 0
    condemn(rig)
    assert keep(rig, api, 60) == 1
    rig.restart()
    assert placed(rig) == {BAD}
    assert keep(rig, api, 60) == 0
    assert placed(rig) != {BAD}
    assert [each.node for each in suspects_in(api.get("configmaps", HOME, RECORD), rig.now)] == [
        BAD
    ]
    assert keep(rig, api, 2 * DAY) == 0
    assert not rig.operator.admission.tracker.suspects.suspects
    assert not suspects_in(api.get("configmaps", HOME, RECORD), rig.now)


@pytest.mark.parametrize(
    "line",
    [
        "",
        "{not: a record",
        f"2026-01-01T00:00:00 {BAD} g# p",
        f"9999-12-31T23:59:59-23:00 {BAD} g# p",
        f"0001-01-01T00:00:00+23:00 {BAD} g# p",
        f"2026-01-01T00:00:00+00:00 {BAD} g#",
        f"9999-12-31T23:59:59+00:00 {BAD}",
    ],
)
def test_a_damaged_record_condemns_no_node_and_is_written_again(rig, line):
    api, text = Api(), "\n".join(line.replace("#", k) for k in "123")
    meta = {"name": RECORD, "namespace": HOME}
    damaged = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta}
    damaged["data"] = {"failures": text, "suspects": text}
    path = f"/api/v1/namespaces/{HOME}/configmaps"
    clock.run(Link(api, Weather(0)).request("POST", path, damaged))
    keep(rig, api, 1)
    assert placed(rig) == {BAD}
    assert not suspects_in(damaged, rig.now)
    condemn(rig)
    assert keep(rig, api, 1) == 1
    assert suspects_in(api.get("configmaps", HOME, RECORD), rig.now)[0].node == BAD
