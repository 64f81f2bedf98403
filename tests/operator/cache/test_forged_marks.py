"""gangop's labels and annotations on a pod prove nothing, as anyone can write them."""

import pytest

from gangop.planning.scheduling.node_affinity import pinned
from tests.builders import clique, clique_set, gang, plain_pod
from tests.rig import NAMESPACE, Rig

NODE = "rack-node-0"


def forged(owner=None, kind="PodCliqueSet", namespace=NAMESPACE):
    pod = plain_pod("forged", gpus=4)
    marks = {"gangop.io/identity": "0//a/0/1/v1", "gangop.io/promised": NODE}
    pod["metadata"] |= {"annotations": marks, "namespace": namespace}
    if owner:
        reference = {"kind": kind, "name": "x", "uid": owner, "controller": True}
        pod["metadata"]["ownerReferences"] = [reference]
    return pod


@pytest.mark.parametrize(
    ("namespace", "has_affinity", "reserves"),
    [(NAMESPACE, False, False), ("other", True, False), (NAMESPACE, True, True)],
)
def test_a_pin_counts_only_in_the_affinity_of_a_sets_own_pod(namespace, has_affinity, reserves):
    rig = Rig(nodes=1)
    # A set that is not accepted leaves its pods alone.
    frozen = rig.put(clique_set("x", clique("a", labels={"gangop.io/x": "y"})))
    pod = forged(frozen["metadata"]["uid"], namespace=namespace)
    rig.put(pod | {"spec": pinned(pod["spec"], NODE)} if has_affinity else pod)
    rig.put(gang("s", 1))
    rig.settle()
    assert bool(rig.released("s-")) != reserves


@pytest.mark.parametrize("owner", [None, "a-replica-set"])
def test_a_pod_that_no_set_controls_has_no_slot_and_is_not_on_its_way_out(owner):
    rig = Rig(nodes=1)
    rig.put(forged(owner, "ReplicaSet"))
    pod = rig.cache.pods.get(NAMESPACE, "forged")
    assert (pod.slot, pod.promised, rig.cache.is_abandoned(pod)) == (None, None, False)
