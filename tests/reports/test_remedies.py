"""Follows the advice of `gangop explain`, for every reason, with the whole operator at work."""

import contextlib
from datetime import datetime

import pytest

from gangop.api.status import Reason
from gangop.reports import outlook
from tests.builders import is_gated
from tests.reports import kubectl
from tests.reports.forms import FORMS
from tests.reports.shell import opened
from tests.reports.waits import PASSES, WAITS
from tests.simulator.world import NAMESPACE

# Longer than the default of any of gangop's clocks.
LONG_SECONDS = 5 * 3600


@contextlib.contextmanager
def waiting(name):
    """The simulator repeats itself exactly, so a command fits each time that the wait is made."""
    with opened() as shell:
        WAITS[name].make(shell)
        shell.until(lambda: shell.has(WAITS[name].reason))
        shell.wait(3.1)  # The longest that a status is held back.
        yield shell


def remedies(report):
    return [each for chain in report["chains"] for each in chain["remedies"]]


def test_every_reason_has_a_case():
    assert {wait.reason for wait in WAITS.values()} == set(Reason)
    assert all(bool(wait.commands) != bool(wait.why_none) for wait in WAITS.values())


@pytest.mark.parametrize("name", WAITS)
def test_each_printed_remedy_brings_the_set_up(name):
    wait = WAITS[name]

    def follow(shell, commands):
        wait.given(shell)
        for line in commands:
            shell.run(line)
        shell.until(shell.is_up, 600)

    with waiting(name) as shell:
        report = shell.explain("-o", "json")
        # With no command to run, the set must come up once `given` has done as the words say.
        cures = check_remedies(wait, report) or [[]]
        if wait.why_none == PASSES or check_left_alone(shell, wait, report):
            follow(shell, cures.pop(0))
    for commands in cures:
        with waiting(name) as shell:
            follow(shell, commands)


def check_remedies(wait, report):
    """Returns the commands of each remedy that has some."""
    assert wait.reason in [link["reason"] for chain in report["chains"] for link in chain["links"]]
    assert "gangop explain" not in str(report)
    first, *_ = everything = remedies(report)
    assert first["changes"] or not first["commands"], "a remedy comes before what to inspect"
    assert not first["text"].startswith("To do without")
    if any(each["text"].startswith("Nothing is needed") for each in everything):
        assert wait.why_none == PASSES or wait.reason == Reason.COMPLETED
    for line in (c for each in everything if not each["changes"] for c in each["commands"]):
        ((program, *words),) = kubectl.pipeline(line)
        assert words[0] in kubectl.READ_ONLY if program == "kubectl" else "status" in words
    lines = (c for each in everything for c in each["commands"] if not c.startswith("gangop "))
    assert set(map(kubectl.form, lines)) <= FORMS.keys(), "the real kubectl must check it too"
    cures = list(dict.fromkeys(tuple(each["commands"]) for each in everything if each["changes"]))
    printed = [commands[0] for commands in cures]
    assert len(printed) == len(wait.commands), printed
    assert all(map(str.startswith, printed, wait.commands)), printed
    return cures


def state(shell):
    """All that changes when gangop acts."""
    pods = {(p["metadata"]["uid"], is_gated(p)) for p in shell.world.pods("s-")}
    sets = [each["status"].get("reason") for each in shell.api.all("podcliquesets")]
    return pods, sets, [each["spec"] for each in shell.api.all("podgangs")]


def check_left_alone(shell, wait, report):
    """gangop does what it said, when it said. Returns whether all is still as it was."""
    assert all(chain["next"] for chain in report["chains"])
    steps, before = [step for chain in report["chains"] for step in chain["next"]], state(shell)
    if times := [datetime.fromisoformat(step["at"]) for step in steps if "at" in step]:
        shell.wait(max((min(times) - shell.now()).total_seconds() - 1.5, 0))
        assert state(shell) == before, "it acts earlier"
        shell.until(lambda: state(shell) != before, 6)
    elif any(step["text"].endswith((outlook.IDLE, outlook.FINAL)) for step in steps):
        shell.wait(LONG_SECONDS)
        assert state(shell) == before, "it said that it would do nothing"
    else:
        shell.wait(60)
    if wait.commands and shell.api.get("podcliquesets", NAMESPACE, "s"):
        assert shell.has(wait.reason) or not shell.is_up(), "it needs no command"
    return state(shell) == before


def test_only_nodes_within_the_selector_are_blamed():
    with waiting("pods_that_outgrow_the_nodes_of_their_pool") as shell:
        said = shell.explain()
    assert "too small, with 4 of 8 nvidia.com/gpu" in said
    assert "elsewhere" not in said and "nodeSelector" not in said


def test_a_model_that_has_lost_a_node_is_told_to_get_one():
    with waiting("two_ranks_and_one_node_left") as shell:
        said = shell.explain()
    assert "n0 is NotReady" in said and "Remedy   Bring n0 back" in said


@pytest.mark.parametrize(
    "name", ["a_cordoned_node", "a_surge_with_no_capacity", "a_dead_node_and_a_free_one"]
)
def test_a_remedy_that_the_user_may_not_rehearse_says_so(name):
    with waiting(name) as shell:
        shell.forbidden.add("resourceclaims")
        first, *_ = remedies(shell.explain("-o", "json"))
    assert first["changes"] and "could not be checked" in first["text"]


def test_a_user_who_may_not_list_nodes_is_not_sent_in_a_circle():
    with waiting("a_cordoned_node") as shell:
        shell.forbidden.add("nodes")
        said = shell.explain()
    assert "You may not list nodes" in said and "gangop explain" not in said


def test_explaining_writes_nothing():
    with waiting("a_deployment_in_the_way") as shell:
        version = shell.api.version
        assert "That frees enough" in shell.explain()
        assert shell.api.version == version
