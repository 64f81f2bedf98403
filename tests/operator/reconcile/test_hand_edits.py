"""No hand edit of a child makes pods or writes without end, even where no CRD rule refuses it."""

import asyncio
import random

import pytest
from pydantic import ValidationError

from gangop.api.names import SET_REPLICA as REPLICA
from gangop.api.podgang import PodGang
from gangop.api.scale_targets import PodClique, PodCliqueScalingGroup
from gangop.operator.reconcile import incremental
from tests.builders import clique, clique_set, group, hostnames, is_ready, pod_spec, uids
from tests.rig import Rig
from tests.simulator import api
from tests.simulator.world import World, simulated

MODELS = {
    "PodGang": PodGang,
    "PodClique": PodClique,
    "PodCliqueScalingGroup": PodCliqueScalingGroup,
}
PAST, FUTURE = "2025-01-01T00:00:00Z", "2026-01-01T00:10:00Z"
YEAR_ZERO = "0000-01-01T00:00:00Z"  # The API server takes it, and Python does not.
_CAUSE = {"reason": "Preempted", "message": "m", "notBefore": PAST}
# What gangop leaves out of a calm PodGang, for an edit to add.
ABSENT = {
    ("spec",): {
        "baseGang": "s-0",
        "epoch": 3,
        "restarts": 7,
        "unaligned": True,
        "vacated": ["rack-node-0"],
        "halt": "Failed",
        "setback": _CAUSE | {"count": 1},
        "lastFailure": _CAUSE | {"attempt": 1, "at": PAST, "streak": 1},
    },
    ("spec", "cliques", 0): {
        "group": "g",
        "groupReplica": 1,
        "slots": [0, 5],
        "replacements": {"0": 2},
        "handovers": {"0": {"cause": "Rollout", "node": "rack-node-1"}},
        "finished": [0],
    },
    ("status",): {"reason": "InsufficientCapacity"},
    ("status", "placement"): {"waitingSince": PAST, "loose": True, "promises": {"u": "n"}},
}
WORDS = ["", "x", "0", "1", "7", "-1", "a", "b", "g", "s", "s-0", "s-1", "s-0-g-1", "false"]
NUMBERS = [0, 1, 2, 3, 5]
# A scale is an order to make pods, so only other numbers are made huge.
HUGE = [99_999, 2**31 - 1]


def running(nodes=30, **fields):
    rig = Rig(nodes=nodes)
    pod = pod_spec(gpus=4)
    members = clique("a", 2, 1, pod=pod), clique("b", 2, pod=pod)
    rig.put(clique_set("s", *members, groups=[group("g", ["b"], 2)], replicas=2, **fields))
    rig.run()
    return rig


def places(value, path=()):
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*path, key)
            yield from places(child, (*path, key))


def is_editable(kind, path):
    if path[0] == "metadata":
        return len(path) > 1 and path[1] in ("labels", "annotations", "ownerReferences")
    if kind == "ControllerRevision":
        return path == ("revision",)
    if kind == "Service":
        return len(path) > 1 and path[1] in ("selector", "publishNotReadyAddresses")
    return kind != "Pod" and path[0] in ("spec", "status")


def at(body, path):
    for key in path:
        body = body[key]
    return body


def changed(draw, kind, path, old):
    if isinstance(old, bool):
        return not old
    if isinstance(old, int):
        return draw.choice(NUMBERS + ([] if kind != "PodGang" else HUGE))
    if isinstance(old, list):
        return draw.choice([[], old[::-1], old[1:], old + old[:1]])
    if isinstance(old, dict):
        if "ownerReferences" in path:
            return old
        keys = [draw.choice(WORDS[1:]), *old]
        return draw.choice([{}, dict(zip(keys, old.values(), strict=False))])
    if old.startswith("202"):
        return draw.choice([PAST, FUTURE])
    parts = old.split("/") if path[-1] == "gangop.io/identity" else [old]
    parts[draw.randrange(len(parts))] = draw.choice(WORDS)
    return "/".join(parts)


def is_storable(kind, body):
    references = body["metadata"].get("ownerReferences", ())
    if not all(
        each.get(key) for each in references for key in ("apiVersion", "kind", "name", "uid")
    ):
        return False
    if sum(bool(each.get("controller")) for each in references) > 1:
        return False
    try:
        return kind not in MODELS or bool(MODELS[kind].model_validate(body))
    except ValidationError:
        return False


def edit_something(rig, draw):
    """Returns what it did, or None if the API server would have refused."""
    kind = draw.choice(
        [*MODELS, "PodGang", "PodGang", "Pod", "Pod", "Service", "ControllerRevision"]
    )
    body = api.copy(draw.choice(rig.all(kind)))
    paths = [path for path in places(body) if is_editable(kind, path)]
    if kind == "PodGang" and draw.random() < 0.4:
        if (parent := draw.choice(list(ABSENT))) not in paths:
            return None
        key = draw.choice(list(ABSENT[parent]))
        at(body, parent)[key] = api.copy({key: ABSENT[parent][key]})[key]
        paths = [(*parent, key, *rest) for rest in places(ABSENT[parent][key])] or [(*parent, key)]
        paths = [draw.choice(paths)] if draw.random() < 0.5 else []
    if paths:
        path = draw.choice(paths)
        if draw.random() < 0.2 and path != ("revision",):
            del at(body, path[:-1])[path[-1]]
        else:
            at(body, path[:-1])[path[-1]] = changed(draw, kind, path, at(body, path))
    if not is_storable(kind, body):
        return None
    old = rig.objects[kind, body["metadata"]["name"]]
    replace(rig, kind, body)
    return kind, body["metadata"]["name"], dict(leaves(old).items() ^ leaves(body).items())


def leaves(body):
    return {p: at(body, p) for p in places(body) if not isinstance(at(body, p), dict | list)}


def is_an_order(path):
    """Whether the field says which pods should run, so that an edit of it may cost some."""
    scale = {"replicas", "templateReplicas", "slots", "finished", "ranks"}
    restart = {"attempt", "epoch", "halt", "members", "minAvailable"}
    return not {*scale, *restart, "ownerReferences", "gangop.io/identity"}.isdisjoint(path)


def replace(rig, kind, body):
    """Unlike `put`, it can also take a part of the object away."""
    stored = rig.objects[kind, body["metadata"]["name"]]
    kept = {key: value for key, value in stored["metadata"].items() if key in body["metadata"]}
    rig.objects[kind, body["metadata"]["name"]] = body | {"metadata": kept, "spec": stored["spec"]}
    rig.put(body, kind)


def comes_to_rest(rig):
    for _ in range(30):
        writes = rig.writes
        rig.run()
        rig.reap()
        if rig.writes == writes:
            if (deadline := rig.deadline("s")) is None:
                return True
            rig.now = deadline
    return False


POLICIES = [{}, {"recovery": {"onMemberLoss": "RestartGang"}}, {"nodes": 5}]


@pytest.mark.parametrize("seed", range(72, 96))
def test_the_operator_comes_to_rest_after_random_edits(seed):
    draw, rig = random.Random(seed), running(**POLICIES[seed % 3])
    seen = uids(rig.pods())
    rig.on_pod_event = lambda pods: seen.update(uids(pods))
    for _ in range(6):
        before, ready = len(seen), uids(filter(is_ready, rig.pods()))
        edit = edit_something(rig, draw)
        print(edit)
        assert comes_to_rest(rig)
        assert len(seen) - before <= 24
        assert len(rig.objects) < 30 + 100
        if edit and not any(map(is_an_order, edit[2])):
            assert ready <= uids(rig.pods())


def set_field(*path):
    def change(body):
        at(body, path[:-2])[path[-2]] = path[-1]

    return change


@pytest.mark.parametrize(
    ("kind", "name", "change"),
    [
        ("PodGang", "s-0", set_field("spec", "setReplica", 5)),
        ("PodGang", "s-0", set_field("spec", "setReplica", 1)),
        ("PodGang", "s-0", set_field("spec", "podCliqueSet", "other")),
        ("PodGang", "s-0", set_field("spec", "cliques", [])),
        ("PodGang", "s-0", set_field("spec", "cliques", 0, "name", "x")),
        ("PodGang", "s-0", set_field("spec", "cliques", 0, "slots", [1, 1])),
        (
            "PodGang",
            "s-0",
            set_field("spec", "cliques", 0, "handovers", {"x": {"cause": "Repair"}}),
        ),
        ("PodGang", "s-0-g-1", set_field("spec", "cliques", 0, "groupReplica", 0)),
        ("PodGang", "s-0-g-1", set_field("spec", "cliques", 0, "groupReplica", 10**6)),
        ("PodGang", "s-0", set_field("spec", "attemptStartedAt", YEAR_ZERO)),
        ("PodGang", "s-0", set_field("status", "milestones", "running", YEAR_ZERO)),
        ("Service", "s-0", set_field("metadata", "labels", {})),
        ("Pod", "s-0-a-1", set_field("metadata", "labels", {})),
        ("Pod", "s-0-a-1", set_field("metadata", "annotations", {})),
        (
            "Pod",
            "s-0-a-1",
            set_field("metadata", "annotations", "gangop.io/identity", "1//a/0/1/v"),
        ),
    ],
)
def test_an_edit_of_what_an_object_is_harms_no_pod(kind, name, change):
    rig = running()
    pods = uids(rig.pods())
    rig.edit(kind, rig.pod(name)["metadata"]["name"] if kind == "Pod" else name, change)
    assert comes_to_rest(rig)
    assert uids(rig.all("Pod")) == pods
    assert all(map(is_ready, rig.pods()))
    assert len(set(hostnames(rig.pods()))) == rig.status("PodCliqueSet", "s")["readyPods"] == 12
    assert rig.condition("Ready")["status"] == "True"
    rig.lose("s-0-a-0")
    assert comes_to_rest(rig)
    assert len(rig.released()) == 12


def test_a_template_that_was_copied_from_a_pod_makes_each_pod_once():
    rig = Rig()
    marks = {"gangop.io/founding": "1234", "gangop.io/promised": "rack-node-7"}
    rig.limit_pods(10)
    rig.put(clique_set("s", clique("a", 2, annotations=marks)))
    rig.run()
    assert [marks.keys() & pod["metadata"]["annotations"].keys() for pod in rig.pods()] == [
        set()
    ] * 2


@pytest.mark.parametrize(
    ("plural", "name", "patch"),
    [
        ("services", "s-0", {"metadata": {"labels": {REPLICA: "1"}}}),
        ("podcliques", "s-0-a", {"metadata": {"labels": {REPLICA: "1"}}}),
        ("podgangs", "s-0", {"spec": {"setReplica": 1}}),
    ],
)
@simulated
async def test_a_child_that_is_moved_to_another_replica_of_a_large_set(
    plural, name, patch, monkeypatch
):
    monkeypatch.setattr(incremental, "PODS_IN_VIEW", 1)
    world = World(incremental_above=0)
    world.add_node("n", 0)
    async with world.running():
        world.apply(clique_set("s", clique("a", 2), replicas=3))
        await asyncio.sleep(60)
        pods, writes = uids(world.pods()), []

        async def count(method, path, body):
            writes.extend([path] * (method != "GET"))
            assert len(writes) < 30

        world.taps.append(count)
        child = next(each for each in world.api.all(plural) if each["metadata"]["name"] == name)
        world.api.change(plural, child, patch)
        await asyncio.sleep(60)
        assert uids(world.ready()) == pods
        assert world.is_converged()
        await world.assert_quiet()
