"""Autoscalers must not take a gang apart to save nodes."""

from tests.autoscaler import may_evict
from tests.builders import clique, clique_set, gang, uids
from tests.rig import both_paths

MARK = "karpenter.sh/do-not-disrupt"


@both_paths
def test_pods_that_need_each_other_are_left_alone_unless_their_clique_says_otherwise(rig):
    rig.put(gang("whole", 2))
    rig.put(gang("loose", 2, 1))
    rig.put(clique_set("own", clique("a", 2, annotations={MARK: "1h"})))
    rig.converge()
    found = {name: set(map(may_evict, rig.pods(name))) for name in ("whole", "loose", "own")}
    assert found == {"whole": {(False, False)}, "loose": {(True, True)}, "own": {(True, False)}}


def test_older_pods_on_karpenters_nodes_get_the_mark_and_none_restarts(rig):
    rig.put(gang("s", 2))
    rig.converge()
    for pod in rig.pods():
        rig.edit("Pod", pod["metadata"]["name"], lambda b: b["metadata"]["annotations"].pop(MARK))
    node, pool = rig.pod("s-0-w-0")["spec"]["nodeName"], {"karpenter.sh/nodepool": "a"}
    rig.edit("Node", node, lambda body: body["metadata"]["labels"].update(pool))
    before, writes = rig.pods(), rig.writes
    rig.restart()
    rig.converge()
    assert (uids(rig.pods()), rig.writes) == (uids(before), writes + 1)
    assert [may_evict(rig.pod(f"s-0-w-{k}"))[0] for k in (0, 1)] == [False, True]
