"""Which rank failed first, and what is kept of it."""

import itertools

import pytest

from gangop.cli import page, screen
from gangop.reports import explanation, startup
from tests.builders import gang
from tests.planning.recovery.helpers import (
    PEER_GONE,
    converge,
    exit_with,
    failure,
    node_of,
    progress,
    run,
    set_ready,
)
from tests.planning.rollout.helpers import up
from tests.reports.test_reports import scene_of
from tests.rig import Rig
from tests.telemetry.test_tracing import traced

WORDS = "Traceback (most recent call last):\nValueError: loss is NaN\n======"


def test_the_evidence_outlasts_the_pods():
    rig = up(run())
    pod = rig.pod("s-0-w-1")
    assert pod["spec"]["containers"][0]["terminationMessagePolicy"] == "FallbackToLogsOnError"
    exit_with(rig, "s-0-w-1", 7, WORDS)
    rig.wait(2)
    assert "loss is NaN" in rig.status("PodCliqueSet", "s")["message"]
    rig.converge()
    assert progress(rig) == (2, 1, "Running")
    expected = {"rank": 1, "node": pod["spec"]["nodeName"], "exitCode": 7, "lastWords": WORDS}
    assert failure(rig).items() >= expected.items()
    assert "exit code 7, ValueError: loss is NaN" in failure(rig)["message"]
    assert rig.events.count(("s-0", "MemberLost", failure(rig)["message"])) == 1
    scene = scene_of(rig)
    for shown in (
        "\n".join(screen.explanation(explanation.explain(scene))),
        "\n".join(screen.timeline(startup.of(scene))),
        page.render(scene),
    ):
        assert "Rank 1" in shown and "most recent call last" in shown


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize(
    "exits",
    [
        [(1, "", 0), (1, "", 0), (1, "", 1)],
        [(1, "", 0), (1, "", 0), (9, "", 0)],
        [(1, PEER_GONE, 1), (1, PEER_GONE, 1), (1, WORDS, 0)],
    ],
    ids=["by time", "by code", "by words"],
)
def test_peers_are_not_blamed_in_whichever_order_the_kubelets_report(order, exits):
    rig = up(run())
    for rank in order:
        code, words, ago = exits[rank]
        exit_with(rig, f"s-0-w-{rank}", code, words, ago=ago)
        rig.settle()
    rig.converge()
    assert (failure(rig)["rank"], progress(rig)) == (2, (2, 1, "Running"))
    assert "earlierFailures" not in rig.gang("s-0")["spec"]


def test_the_node_of_a_rank_that_has_ended_is_held_while_the_cause_is_in_doubt():
    rig = up(run(), nodes=3)
    rig.put(gang("waiting", 1))
    exit_with(rig, "s-0-w-0", 1, PEER_GONE)
    rig.wait(14)
    assert (len(rig.placeholders()), rig.released("waiting")) == (1, [])
    assert "may have failed first" in rig.status("PodGang", "s-0")["message"]
    rig.wait(1)
    rig.converge()
    assert (progress(rig), rig.released("waiting")) == ((2, 1, "Running"), [])


@pytest.mark.parametrize("most", [0, 5])
@pytest.mark.parametrize(("words", "lag"), [(PEER_GONE, 5), (PEER_GONE, 50), ("", 50)])
def test_peers_that_notice_a_dead_node_before_kubernetes_does_are_not_charged(most, words, lag):
    rig = up(run(maxRestarts=most))
    dead = node_of(rig, "s-0-w-2")
    exit_with(rig, "s-0-w-0", 1, words)
    exit_with(rig, "s-0-w-1", 1, words)
    rig.wait(lag)
    set_ready(rig, dead)
    rig.wait(90)
    converge(rig, dead)
    assert progress(rig) == (2, 0, "Running")
    assert [failure(rig)[key] for key in ("rank", "node", "disruption")] == [2, dead, "NodeLost"]


def test_a_pod_that_is_only_slow_to_end_delays_the_end_of_a_run_by_a_minute_at_most():
    rig = up(run(maxRestarts=0))
    exit_with(rig, "s-0-w-0", 1, ago=2)
    rig.wait(60)
    assert rig.condition("Failed")["status"] == "True"


def test_the_last_five_failures_are_kept():
    rig = up(run())
    for code in range(1, 8):
        exit_with(rig, "s-0-w-0", code, ago=2)
        rig.converge()
        rig.wait(300)
        rig.converge()
    earlier = rig.gang("s-0")["spec"]["earlierFailures"]
    assert [each["exitCode"] for each in (failure(rig), *earlier)] == [7, 6, 5, 4, 3]


@pytest.mark.parametrize("policy", ["Never", "Always"])
def test_a_pod_that_is_only_replaced_leaves_its_evidence_once(policy):
    rig = up(gang("s", 9, pod={"restartPolicy": policy}))
    exit_with(rig, "s-0-w-4", 3, WORDS)
    rig.converge()
    rig.wait(5)
    for rank in (0, 1, 2, 3, 5, 6, 7):
        exit_with(rig, f"s-0-w-{rank}", 1)
    rig.converge()
    assert (failure(rig)["rank"], progress(rig)) == (4, (1, 0, "Running"))
    writes = rig.writes
    rig.restart()
    rig.wait(86_400)
    assert (rig.writes, "earlierFailures" in rig.gang("s-0")["spec"]) == (writes, False)


def test_a_failure_is_a_span_in_the_trace_of_its_attempt():
    def scenario(rig):
        rig.run()
        for code in (3, 4):
            rig.wait(60)
            exit_with(rig, "s-0-a-0", code, WORDS)
            rig.settle()

    traceparent, spans = traced(scenario)
    first, second = (span for span in spans if span.name == "gang.failure")
    assert first.context.span_id != second.context.span_id
    assert f"{first.parent.trace_id:032x}-{first.parent.span_id:016x}" in traceparent
    facts = "gangop.rank", "process.exit.code", "gangop.failure.last_words", "k8s.node.name"
    assert [first.attributes[key] for key in facts] == [0, 3, WORDS, "rack-node-0"]


def test_an_old_exit_does_not_take_the_blame():
    rig = Rig()
    rig.put(run(policy="OnFailure"))
    rig.schedule()
    exit_with(rig, "s-0-w-0", 7)
    rig.converge()
    rig.wait(86_400)
    rig.set_pod(rig.pod("s-0-w-0"), ready=False)
    exit_with(rig, "s-0-w-2", 42)
    rig.wait(2)
    assert (failure(rig)["rank"], failure(rig)["exitCode"]) == (2, 42)
