"""A pod that never becomes ready on its node is tried on another."""

from tests.planning.rollout.helpers import hours, plain, ready, story, up


def test_a_repair_that_lands_on_the_bad_node_again_is_tried_elsewhere():
    rig = up(plain("1"))
    sick = rig.pod("s-0-a-3")
    rig.set_pod(sick, ready=False)
    rig.put(plain("3"))
    hours(rig, 12, lambda pod: pod["spec"]["nodeName"] != sick["spec"]["nodeName"])
    assert ready(rig) == "3333", story(rig)


def test_a_surge_pod_on_a_bad_node_is_tried_elsewhere():
    update = {"maxSurge": 1, "maxUnavailable": 0}
    rig = up(plain("1", update=update))
    rig.put(plain("3", update=update))
    rig.schedule()
    bad = rig.pod("s-0-a-4")["spec"]["nodeName"]
    hours(rig, 12, lambda pod: pod["spec"]["nodeName"] != bad)
    assert ready(rig) == "3333", story(rig)


def test_a_grown_minimum_on_a_bad_node_meets_the_startup_timeout():
    rig = up(plain("1", 3, 3))
    rig.put(plain("1", 4, 4))
    rig.schedule()
    bad = rig.pod("s-0-a-3")["spec"]["nodeName"]
    hours(rig, 12, lambda pod: pod["spec"]["nodeName"] != bad)
    assert ready(rig) == "1111", story(rig)
