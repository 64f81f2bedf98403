"""GPUs from a fabric pool, in each of the three designs."""

import pytest

from e2e.cluster import until
from e2e.devices import (
    DESIGNS,
    aborted_binds,
    add_fabric,
    composable,
    ever_bound,
    install_classes,
    wait_until_detached,
)
from tests.builders import homes


@pytest.mark.parametrize("design", DESIGNS)
def test_of_two_gangs_that_want_one_pool_one_starts_whole(cluster, operator, design):
    install_classes(cluster)
    add_fabric(cluster, design, 8, attach_seconds=0.5)
    with aborted_binds(cluster) as aborted:
        for name in "st":
            cluster.create(composable(name, design))
        first = until(cluster.bound)[0]["metadata"]["labels"]["gangop.io/podcliqueset"]
        cluster.wait_ready(first, 3)
    second = "st".replace(first, "")
    assert bool(aborted) == (design == "reschedule")
    spec = cluster.get("PodGang", f"{first}-0")["spec"]
    assert (spec["attempt"], spec.get("restarts")) == (1, None)
    if design == "autoscaler":
        cluster.wait_reason(second, "WaitingForDevices", "for an autoscaler")
    else:
        cluster.wait_reason(second, "InsufficientCapacity", "composable-gpu")
    assert len(ever_bound(cluster)) == 3
    cluster.delete("PodCliqueSet", first)
    cluster.wait_ready(second, 3)


def test_a_pool_that_is_too_small_gets_back_what_was_attached(cluster, operator):
    install_classes(cluster)
    add_fabric(cluster, "autoscaler", 4)
    cluster.create(composable("s", "autoscaler", timeout="4s"))
    until(
        lambda: sum("allocation" in c.get("status", {}) for c in cluster.list("ResourceClaim")) == 4
    )
    cluster.wait_reason("s", "DeviceBindingFailed", "timeout of 4s")
    wait_until_detached(cluster)
    assert not ever_bound(cluster)
    assert "restarts" not in cluster.get("PodGang", "s-0")["spec"]


def test_a_node_that_cannot_attach_is_left_for_another(cluster, operator):
    install_classes(cluster)
    nodes = add_fabric(cluster, "reschedule", 6, nodes=2)
    cluster.annotate("Node", nodes[0], {"sandbox.gangop.io/attach-fault": "fail"})
    cluster.create(composable("s", "reschedule"))
    cluster.wait_reason("s", "DeviceBindingFailed", "FabricDeviceFailed")
    assert set(homes(cluster.wait_ready("s", 3)).values()) == {nodes[1]}
