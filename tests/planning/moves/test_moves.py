"""A move needs a quota that allows it, happens once, and costs in proportion."""

import cProfile
import pstats

from tests.builders import clique, clique_set, gang, group, is_ready, packed, pod_spec, serving
from tests.planning.devices.test_managed_domains import drive, sizes
from tests.planning.rollout.helpers import GROUP, up
from tests.rig import Rig

GPU = pod_spec(gpus=4)


def test_a_drain_moves_nothing_that_the_quota_would_not_let_back():
    rig = up(gang("s", 2, spec={"disruptionBudget": {"onDrain": "MoveGang"}}), nodes=6)
    rig.limit_pods(1)
    rig.cordon(rig.pod("s-0-w-0")["spec"]["nodeName"])
    rig.converge()
    rig.wait(120)
    rig.converge()
    assert len(serving(rig)) == 2


def test_a_grown_blocking_domain_is_rebuilt_once():
    rig = Rig(nodes=12)
    rig.put(
        clique_set(
            "s",
            clique("w", 2, pod=GPU),
            groups=[group("g", ["w"], 2)],
            spec={"computeDomainMode": "Blocking"},
            computeDomain={},
        )
    )
    drive(rig)
    rig.scale(GROUP, "s-0-g", 3)
    drive(rig)
    assert (len(serving(rig)), sizes(rig)) == (4, {"s-0-default": 4})
    rig.set_pod(rig.pod("s-0-g-0-w-0"), terminating=True)  # Evicted, and in its grace period.
    for _ in range(60):  # The others end at once, and the scheduler binds at once.
        rig.step("s")
        rig.admit_round()
        rig.bind()
        for pod in rig.all("Pod"):
            first = pod["metadata"]["labels"]["gangop.io/attempt"] == "1"
            slow = first and pod["spec"]["hostname"] == "s-0-g-0-w-0" and is_ready(pod)
            if "deletionTimestamp" in pod["metadata"] and not slow:
                rig.remove("Pod", pod["metadata"]["name"])
    assert rig.gang("s-0")["spec"]["attempt"] <= 2


def calls(action):
    profile = cProfile.Profile()
    profile.runcall(action)
    return pstats.Stats(profile).total_calls


def test_a_pass_over_stranded_replicas_costs_in_proportion():
    def cost(count):
        rig = Rig(nodes=0)
        for index in range(count):
            rig.add_rack(f"r{index}", 2)
        groups = [group("g", ["w"], count, **packed("nvlink"))]
        rig.put(clique_set("s", clique("w", 2, pod=GPU), groups=groups))
        rig.run()
        rig.lose(*(f"s-0-g-{index}-w-0" for index in range(1, count)), with_node=True)
        rig.wait(40)
        return calls(lambda: rig.operator.plan("s"))

    assert cost(80) / cost(20) < 6


def test_a_drain_with_nowhere_to_go_settles_in_a_few_passes():
    rig = Rig(nodes=60)
    spec = {"disruptionBudget": {"onDrain": "MoveGang"}}
    rig.put(clique_set("s", clique("w", pod=GPU), groups=[group("g", ["w"], 60)], spec=spec))
    rig.run()
    rig.cordon(*(node["metadata"]["name"] for node in rig.all("Node")))
    passes = next(n for n in range(999) if not any([rig.step("s"), rig.admit_round()]))
    assert passes < 20
