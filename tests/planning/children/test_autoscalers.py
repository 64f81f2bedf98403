"""The HorizontalPodAutoscalers that gangop makes."""

from tests.builders import clique, clique_set, group

SCALER = "HorizontalPodAutoscaler"


def autoscaled(config):
    scaler = {"autoScalingConfig": config} if config else {}
    groups = [group("g", ["b"], 2, **({"scaleConfig": config} if config else {}))]
    members = clique("a", 2, 1, spec=scaler), clique("b"), clique("plain")
    return clique_set("s", *members, groups=groups, replicas=2)


def test_autoscalers_follow_the_template_and_never_undo_a_scale(rig):
    rig.put(autoscaled({"maxReplicas": 5}))
    rig.converge()
    rig.scale("PodClique", "s-0-a", 4)
    rig.put(autoscaled({"minReplicas": 1, "maxReplicas": 6, "metrics": [{"type": "Pods"}]}))
    rig.converge()
    assert len(rig.pods("s-0-a")) == 4
    assert len(rig.all(SCALER)) == 4
    assert rig.objects[SCALER, "s-1-g"]["spec"] == {
        "scaleTargetRef": {
            "apiVersion": "gangop.io/v1alpha1",
            "kind": "PodCliqueScalingGroup",
            "name": "s-1-g",
        },
        "minReplicas": 1,
        "maxReplicas": 6,
        "metrics": [{"type": "Pods"}],
    }
    assert "clique=plain" in rig.status("PodCliqueSet", "s")["hpaPodSelector"]
    rig.put(autoscaled(None))
    rig.settle()
    assert not rig.all(SCALER)


def test_a_name_that_is_taken_holds_no_pod(rig):
    mine = rig.put({"kind": SCALER, "metadata": {"name": "s-0-a"}, "spec": {}})
    rig.put(autoscaled({"maxReplicas": 5}))
    rig.converge()
    assert (rig.objects[SCALER, "s-0-a"], rig.condition("Ready")["status"]) == (mine, "True")
    assert rig.status("PodCliqueSet", "s")["reason"] == "NameConflict"
