"""Random sets, edits, losses and passes cut short, with the invariants checked at each write."""

from collections import Counter

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from gangop.api.names import PROMISED
from tests.builders import (
    clique,
    clique_set,
    compute_domain,
    condition,
    environment,
    group,
    hostnames,
    is_gated,
    is_live,
    pin,
    pod_spec,
    uids,
)
from tests.rig import Rig

sizes = st.integers(1, 3).flatmap(lambda least: st.tuples(st.integers(least, 4), st.just(least)))


@st.composite
def sets(draw, name):
    priority = draw(st.integers(0, 1))

    def member(clique_name):
        claims = draw(st.sampled_from([(), ("rack",), ("rack",)]))
        return clique(clique_name, *draw(sizes), pod=pod_spec(2, claims, priority=priority))

    groups = [group("g", ["y", "z"], *draw(sizes))] if draw(st.booleans()) else []
    members = [member(each) for each in ("xyz" if groups else "xy")]
    return clique_set(name, *members, groups=groups, replicas=draw(st.integers(1, 2)))


KINDS = (
    ["pass"] * 12
    + ["admit"] * 3
    + ["reap"]
    + [
        "bind",
        "bind",
        "ready",
        "fail",
        "evict",
        "lose",
        "scale",
        "restart",
        "wait",
    ]
)
steps = st.lists(st.tuples(st.sampled_from(KINDS), st.integers(0, 50)), min_size=40, max_size=100)


def disturb(rig, kind, number):
    def pick(options):
        return options[number % len(options)]

    pods = rig.pods()
    handles = rig.all("PodClique") + rig.all("PodCliqueScalingGroup")
    if kind == "pass":
        rig.step(pick("ab"), limit=None if number % 3 else number // 3)
    elif kind == "bind":
        rig.bind()
    elif kind == "admit":
        rig.admit_round()
    elif kind == "reap":
        for pod in rig.all("Pod"):
            if "deletionTimestamp" in pod["metadata"]:
                rig.remove("Pod", pod["metadata"]["name"])
    elif kind == "restart":
        rig.restart()
    elif kind == "wait":
        rig.advance(number * 10)
    elif kind == "scale" and handles:
        handle = pick(handles)
        least = handle["spec"]["minAvailable"]
        rig.scale(handle["kind"], handle["metadata"]["name"], pick([0, least, least + 1, 5]))
    elif kind == "ready" and rig.released():
        rig.set_pod(pick(rig.released()), ready=True)
    elif kind == "fail" and pods:
        rig.set_pod(pick(pods), phase="Failed")
    elif kind == "evict" and pods:
        rig.set_pod(pick(pods), terminating=True)
    elif kind == "lose" and pods:
        rig.remove("Pod", pick(pods)["metadata"]["name"])


def takes_room(pod):
    return is_live(pod) or ("nodeName" in pod["spec"] and pod["status"].get("phase") != "Failed")


def claimers(pods):
    return [pod for pod in pods if pod["spec"].get("resourceClaims")]


def of_gang(pods, name):
    return [pod for pod in pods if pod["metadata"]["labels"]["gangop.io/podgang"] == name]


def has_minimum(gang, pods):
    counts = Counter(
        (labels["gangop.io/clique"], labels.get("gangop.io/podcliquescalinggroup-replica-index"))
        for pod in of_gang(pods, gang["metadata"]["name"])
        if (labels := pod["metadata"]["labels"])
    )
    return all(
        counts[each["name"], str(each["groupReplica"]) if "group" in each else None]
        >= min(each["minAvailable"], each["replicas"])
        for each in gang["spec"]["cliques"]
    )


class Observer:
    def __init__(self, rig, quorum):
        self.rig, self.quorum, self.released = rig, quorum, []

    def __call__(self):
        rig, pods = self.rig, self.rig.pods()
        assert len(set(hostnames(pods))) == len(pods), "two live pods in a slot"
        gpus = Counter(pin(pod) for pod in rig.all("Pod") if pin(pod) and takes_room(pod))
        assert max(gpus.values(), default=0) <= 2, "a node is promised twice"
        before, self.released = self.released, rig.released()
        for pod in self.released:
            if pod["metadata"]["uid"] in uids(before):
                continue
            name = pod["metadata"]["labels"]["gangop.io/podgang"]
            gang = rig.objects["PodGang", name]
            # A direct launch creates its pods ungated, and so the first comes before the rest.
            if not of_gang(before, name) and PROMISED not in pod["metadata"]["annotations"]:
                assert has_minimum(gang, pods), "part of a gang was released"
            if base := gang["spec"].get("baseGang"):
                bound = [each for each in pods if "nodeName" in each["spec"]]
                assert has_minimum(rig.objects["PodGang", base], bound), "released before its base"
            if self.quorum and claimers([pod]):
                assert len(claimers(self.released)) <= self.quorum <= len(claimers(pods))


# Shrinking these takes minutes.
@settings(phases=[Phase.generate], max_examples=settings().max_examples // 2)
@given(
    sets("a"),
    sets("b"),
    st.integers(0, 14),
    st.none() | st.integers(0, 30),
    st.integers(0, 24),
    steps,
    st.booleans(),
)
def test_the_invariants_hold_and_the_planner_comes_to_rest(
    first, second, quorum, quota, nodes, script, direct
):
    rig = Rig(nodes=nodes, direct_launch=direct)
    rig.after_write = observer = Observer(rig, quorum)
    rig.put(compute_domain("rack", quorum))
    rig.put(first)
    rig.put(second)
    if quota is not None:
        rig.limit_pods(quota)
    for kind, number in script:
        disturb(rig, kind, number)
        observer.released = rig.released()
    rig.schedule()
    assert rig.all("PodGang")
    for gang in rig.all("PodGang"):
        assert gang["status"].get("reason") or gang["status"]["phase"] == "Running", "silent wait"

    if quota is not None:
        rig.limit_pods(None)
    rig.add_rack("rack", 24 + 3 * len(rig.all("PodGang")) * 4)
    for _ in range(2):
        rig.reap()
        rig.advance(301)
        rig.schedule()
    rig.schedule()  # No pod becomes ready, so a gate that waited for that would stay.
    released = uids(rig.released())
    rig.run()
    assert uids(rig.released()) == released
    gangs = rig.all("PodGang")
    held = {gang["status"].get("reason") for gang in gangs} & {
        "ComputeDomainUnsatisfiable",
        "ComputeDomainFull",
    }
    assert len(rig.pods()) == sum(gang["status"]["pods"] for gang in gangs)
    assert held or not any(map(is_gated, rig.pods()))
    if quorum and claimers(rig.pods()) and "ComputeDomainUnsatisfiable" not in held:
        assert len(claimers(rig.released())) == quorum, "the quorum is stranded"
    for gang in gangs:
        worlds = {}
        for pod in of_gang(rig.pods(), gang["metadata"]["name"]):
            env = environment(pod)
            worlds.setdefault(env.get("GANGOP_PCSG_INDEX"), []).append(env)
        for world in worlds.values():
            ranks = [env["GANGOP_RANK"] for env in world if "GANGOP_RANK" in env]
            assert len(set(ranks)) == len(ranks)
            assert len({env["GANGOP_WORLD_SIZE"] for env in world}) == 1

    healthy = uids(rig.pods())
    rig.restart()
    rig.advance(100_000)
    assert not rig.step("a") and not rig.step("b"), "writes when done"
    assert uids(rig.pods()) == healthy
    for owner in rig.all("PodCliqueSet"):
        name = owner["metadata"]["name"]
        assert owner["status"]["readyPods"] == len(rig.released(f"{name}-")), "a stale count"
        assert condition(owner, "Ready")["status"] == "True" or owner["status"]["reason"]
