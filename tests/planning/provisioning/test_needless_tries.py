"""No more is asked for than a gang lacks, and the count of tries follows what has happened."""

import pytest

from tests.autoscaler import BUFFER, REQUEST, NodeGroup
from tests.builders import gang, job, packed, serving
from tests.planning.provisioning.helpers import Cloud


def behind_terminating_pods():
    cloud = Cloud(nodes=2)
    cloud.put(gang("old", 2))
    cloud.converge()
    cloud.scale("PodCliqueSet", "old", 0)
    cloud.settle()
    cloud.ask(gang("s", 2))
    return cloud


def test_nothing_is_asked_for_while_the_pods_in_its_way_terminate():
    cloud = behind_terminating_pods()
    cloud.converge()
    assert (len(serving(cloud)), cloud.record()) == (2, None)


def test_it_asks_once_those_pods_are_overdue():
    cloud = behind_terminating_pods()
    cloud.wait(120)
    assert cloud.counts() == [[2]]


@pytest.mark.parametrize(
    ("api", "fields", "count"), [(REQUEST, {}, 1), (REQUEST, packed("nvlink"), 4), (BUFFER, {}, 4)]
)
def test_a_provisioning_request_leaves_out_pods_that_hold_a_free_node(api, fields, count):
    cloud = Cloud(apis=[api], nodes=5)
    cloud.put(job("other", 1))
    cloud.converge()
    cloud.put(job("s", 4, **fields))
    cloud.converge()
    cloud.lose("s-0-w-1", with_node=True)
    cloud.converge()
    assert all(pod["status"]["nominatedNodeName"] for pod in cloud.pods("s-"))
    assert cloud.counts() == [[count]]
    cloud.add_rack("new", count)
    cloud.converge()
    assert (len(cloud.released("s-")), cloud.leftovers()) == (4, [])


def test_a_request_that_is_made_again_late_in_a_try_is_not_taken_for_unanswered():
    cloud = Cloud(NodeGroup("new", most=1), apis=[REQUEST, BUFFER])
    (request,) = cloud.ask(gang("s", 2))
    cloud.wait(360)
    cloud.remove(REQUEST, request["metadata"]["name"])
    cloud.settle()
    assert (cloud.counts(), cloud.record().get("failure")) == ([[2]], None)


def test_time_in_which_the_gang_was_down_is_no_run():
    cloud = Cloud()
    cloud.ask(gang("s", 1))
    cloud.deliver()
    cloud.set_pod(cloud.pod("s-0-w-0"), ready=False)
    cloud.wait(16 * 60)
    cloud.lose("s-0-w-0", with_node=True)
    cloud.wait(60)
    assert cloud.record()["tries"] == 2
