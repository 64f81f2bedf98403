"""What every stage of a pass must keep to: values in, a value out, and no argument changed."""

import dataclasses
import itertools
from collections.abc import Mapping, Set
from unittest import mock

import pytest
from pydantic import BaseModel

from gangop.operator.reconcile import reconciler
from gangop.planning import plan
from gangop.planning.model.snapshot import Config
from gangop.planning.scheduling.topology import Topology
from tests.builders import clique, clique_set
from tests.rig import NAMESPACE
from tests.simulator import schedule

STAGES = (
    *("resolve", "observe_devices", "recover", "sync_children"),
    *("group", "admit", "move", "hold", "launch", "keep_spares", "provision", "report"),
)


def contents(value, seen):
    """All that can be reached from the value, as nested lists that no later change can alter."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, Config | Topology):  # A pure sampler, and a memo of what it derives.
        return id(value)
    if dataclasses.is_dataclass(value) or isinstance(value, BaseModel):
        if id(value) in seen:
            return id(value)
        seen.add(id(value))
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        parts = [getattr(value, each.name) for each in fields] if fields else list(value)
    elif isinstance(value, Mapping):
        parts = list(value.items())
    elif isinstance(value, list | tuple | Set):
        parts = list(value)
    else:
        return value
    return [contents(each, seen) for each in parts]


def leaves(nested):
    for each in nested:
        yield from leaves(each) if isinstance(each, list) else [each]


def one_seed_of_each_theme():
    return list({schedule.theme_of(seed): seed for seed in reversed(range(100))}.values())


@pytest.mark.parametrize("seed", one_seed_of_each_theme())
def test_no_stage_changes_an_argument(seed, monkeypatch):
    calls, turns, turn = dict.fromkeys(STAGES, 0), itertools.cycle(range(4)), None

    def watched(name, stage):
        def run(snapshot, *values):
            if STAGES.index(name) % 4 != turn:  # Looking is costly, so the stages take turns.
                return stage(snapshot, *values)
            before = contents(values, set())
            result = stage(snapshot, *values)
            assert contents(values, set()) == before, f"{name} has changed an argument"
            calls[name] += 1
            return result

        return run

    def whole(snapshot, now):
        nonlocal turn
        turn = next(turns)
        before = contents(snapshot, set())
        assert not any(map(callable, leaves(before))), "The snapshot calls back"
        result = plan.plan(snapshot, now)
        assert contents(snapshot, set()) == before, "A stage has changed the snapshot"
        return result

    for name in STAGES:
        monkeypatch.setattr(plan, name, watched(name, getattr(plan, name)))
    with mock.patch.object(reconciler, "plan", whole):
        schedule.run(seed)
    assert all(calls.values())


def test_a_snapshot_stays_as_it_is_while_the_cluster_changes(rig):
    rig.put(clique_set("s", clique("a", 2)))
    rig.run()
    pod = rig.pod("s-0-a-0")
    node = pod["spec"]["nodeName"]
    snapshot = rig.operator.snapshots.take([rig.cache.sets.get(NAMESPACE, "s")], rig.now)
    before = contents(snapshot, set())
    rig.lose("s-0-a-0", with_node=True)
    rig.run()
    assert contents(snapshot, set()) == before
    assert snapshot.is_schedulable(node)
    assert snapshot.get_object("Pod", pod["metadata"]["name"]).node == node
