"""The limits of OnDelete, surge, Coherent and rollbackTo."""

from tests.builders import (
    clique,
    clique_set,
    compute_domain,
    environment,
    group,
    strategy,
    uids,
    versioned,
)
from tests.planning.rollout.helpers import CLIQUE, SET, grouped, plain, ready, up
from tests.rig import Rig


def test_on_delete_keeps_the_old_shape_of_old_pods():
    def manifest(version, size):
        member = clique("w", size, pod=versioned(version))
        return clique_set(
            "s", member, groups=[group("g", ["w"], 3)], spec=strategy(type="OnDelete")
        )

    rig = up(manifest("1", 4))
    before = uids(rig.pods())
    rig.put(manifest("3", 2))
    rig.converge()
    assert uids(rig.pods()) == before, [environment(p)["GANGOP_WORLD_SIZE"] for p in rig.pods()]
    rig.lose("s-0-g-1-w-3")
    rig.converge()
    assert (ready(rig), ready(rig, "s-0-g-1")) == ("1" * 8 + "33", "33")


def test_a_surge_set_replica_has_the_scale_of_the_one_it_stands_in_for():
    settings = {"update": {"maxSurge": 1, "maxUnavailable": 0}}
    settings["recovery"] = {"onMemberLoss": "RestartGang"}
    rig = up(plain("1", 2, 2, **settings))
    rig.scale(CLIQUE, "s-0-a", 8)
    rig.converge()
    seen = []
    rig.on_pod_event = lambda pods: seen.append(len(ready(rig)))
    rig.put(plain("3", 2, 2, **settings))
    rig.converge()
    assert min(seen) >= 8


def test_a_rollout_into_another_blocking_domain_takes_no_pod_in_vain():
    rig = Rig()
    rig.put(compute_domain("rack", 8))
    rig.put(compute_domain("next", 8))
    rig.put(grouped("1", pod={"claims": ["rack"]}))
    rig.converge()
    rig.put(grouped("3", pod={"claims": ["next"]}))
    rig.converge()
    assert ready(rig) == "1" * 8
    assert "next needs all its pods at once" in rig.condition("Updated")["message"]
    for suspend in (True, False):
        rig.edit(SET, "s", lambda body, to=suspend: body["spec"].update(suspend=to))
        rig.converge()
    assert ready(rig) == "3" * 8


def test_coherent_causes_no_outage_unasked():
    rig = up(grouped("1", 3, 2, update={"type": "Coherent"}))
    rig.put(grouped("3", 3, 2, update={"type": "Coherent"}))
    rig.converge()
    assert ready(rig) == "1" * 6
    assert "nothing would serve meanwhile" in rig.condition("Updated")["message"]


def test_a_new_template_behind_rollback_to_is_not_reported_as_rolled_out():
    rig = up(plain("1"))
    rig.put(plain("3", update={"rollbackTo": rig.status(SET, "s")["revision"]}))
    rig.converge()
    assert (ready(rig), rig.condition("Updated")["reason"]) == ("1111", "RolloutPaused")
