"""Every failure reaches the one policy with its cause and exit code, and its answer is obeyed."""

import pytest

from gangop.planning.model import members
from gangop.planning.recovery import failure_policy
from gangop.planning.recovery.failure_policy import Action, FailureCause
from tests.builders import clique, clique_set


@pytest.fixture
def seen(monkeypatch):
    """The cause, the exit code and the action of each failure that was decided on."""
    found, decide = set(), failure_policy.decide

    def spy(failure, replica):
        response = decide(failure, replica)
        found.add((failure.cause, failure.exit_code, response.action))
        return response

    monkeypatch.setattr(failure_policy, "decide", spy)
    return found


def start(rig, **recovery):
    rig.put(clique_set("s", clique("a", 2), recovery=recovery))
    rig.run()


def end(rig, code, *, state="state", phase="Failed", restarts=0, conditions=()):
    def change(body):
        container = {"name": "main", "restartCount": restarts}
        container[state] = {"terminated": {"exitCode": code}}
        body["status"] |= {"phase": phase, "containerStatuses": [container]}
        body["status"]["conditions"] += conditions

    rig.edit("Pod", rig.pod("s-0-a-1")["metadata"]["name"], change)
    rig.settle()


EVICTED = {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}
RESTARTED = {"state": "lastState", "phase": "Running", "restarts": 1}
RIGID = {"onMemberLoss": "RestartGang"}


@pytest.mark.parametrize(
    ("recovery", "how", "cause", "action"),
    [
        ({}, {}, FailureCause.EXITED, Action.REPLACE),
        ({}, RESTARTED, FailureCause.CONTAINER_RESTARTED, Action.REPLACE),
        (RIGID, {}, FailureCause.EXITED, Action.RESTART),
        (RIGID | {"maxRestarts": 0}, {}, FailureCause.EXITED, Action.FAIL),
        (RIGID, EVICTED, FailureCause.LOST, Action.RESTART),
        (RIGID, RESTARTED, FailureCause.CONTAINER_RESTARTED, Action.RESTART),
    ],
)
def test_a_failure_is_typed(rig, seen, recovery, how, cause, action):
    start(rig, **recovery)
    end(rig, 42, **how)
    assert seen == {(cause, None if how is EVICTED else 42, action)}


def test_a_rank_that_exits_before_its_peers_have_started_is_reported_and_replaced(rig, seen):
    rig.put(clique_set("s", clique("a", 2), recovery=RIGID))
    rig.schedule()
    end(rig, 42)
    assert seen == {(FailureCause.EXITED, 42, Action.REPLACE)}


def test_a_restart_does_not_search_the_old_pods_once_for_each_slot(rig, monkeypatch):
    rig.put(clique_set("s", clique("a", 50), recovery=RIGID))
    rig.run()
    rig.lose("s-0-a-0")
    assert rig.gang("s-0")["spec"]["attempt"] == 2
    calls, eligible = [], members.eligible
    monkeypatch.setattr(members, "eligible", lambda *args: calls.append(1) or eligible(*args))
    rig.step("s")
    assert 0 < len(calls) < 10
