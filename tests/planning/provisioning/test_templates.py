"""What an autoscaler is told about the pods that need nodes."""

import pytest

from gangop.placement.needs import REQUIRED
from tests.autoscaler import BUFFER, TEMPLATE, NodeGroup
from tests.builders import (
    NAMING,
    claim_template,
    claimer,
    clique,
    clique_set,
    compute_domain,
    device_class,
    gang,
    packed,
    pod_spec,
    segmented,
    serving,
)
from tests.planning.provisioning.helpers import Cloud

ZONE = "topology.kubernetes.io/zone"
TAINT = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}


def node_terms(template):
    return template["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]


def test_it_has_what_admission_has_added_to_the_pod_and_no_gate():
    def mutate(pod):
        pod["spec"] |= {"overhead": {"cpu": "1"}, "nodeSelector": {"pool": "a"}}
        pod["spec"]["tolerations"] = [TAINT | {"operator": "Exists"}]

    cloud = Cloud(NodeGroup("new", labels={"pool": "a"}, taints=[TAINT]))
    cloud.admit = mutate
    cloud.ask(gang("s", 2))
    spec = cloud.template()["spec"]
    assert sorted(spec) == ["containers", "nodeSelector", "tolerations"]
    requests = spec["containers"][0]["resources"]["requests"]
    assert requests == {"cpu": "1000m", "nvidia.com/gpu": "4000m"}
    cloud.deliver()
    assert len(serving(cloud)) == 2


@pytest.mark.parametrize(("level", "keys"), [("zone", [ZONE]), ("nvlink", [])])
def test_it_asks_for_one_zone_but_not_for_a_label_that_a_node_gets_only_once_it_runs(level, keys):
    cloud = Cloud()
    cloud.ask(gang("s", 2, **packed(level)))
    template = cloud.template()
    terms = template["spec"].get("affinity", {}).get("podAffinity", {}).get(REQUIRED, [])
    assert [term["topologyKey"] for term in terms] == keys
    for term in terms:
        assert (
            term["labelSelector"]["matchLabels"].items() <= template["metadata"]["labels"].items()
        )


def test_it_keeps_out_of_the_domain_of_another_replica():
    cloud = Cloud(nodes=4)
    cloud.put(gang("s", 2, replicas=2, **packed("nvlink", key="spread")))
    cloud.converge()
    barred = {"key": "nvidia.com/gpu.clique", "operator": "NotIn", "values": ["rack"]}
    assert node_terms(cloud.template()) == [{"matchExpressions": [barred]}]


@pytest.mark.parametrize("key", [ZONE, "kubernetes.io/hostname"])
def test_it_asks_for_nodes_within_reach_of_a_volume_unless_that_is_local(key):
    cloud, near = Cloud(), {"key": key, "operator": "In", "values": ["b"]}
    traits = {"accessModes": ["ReadWriteMany"]}
    reach = {"required": {"nodeSelectorTerms": [{"matchExpressions": [near]}]}}
    volume = traits | {"nodeAffinity": reach, "capacity": {"storage": "1Gi"}}
    cloud.put({"kind": "PersistentVolume", "metadata": {"name": "v"}, "spec": volume})
    meta = {"name": "mine", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    claim = {"metadata": meta, "spec": traits | {"volumeName": "v"}, "status": {"phase": "Bound"}}
    cloud.put(claim | {"kind": "PersistentVolumeClaim"})
    cloud.ask(gang("s", 2, pod=NAMING["PersistentVolumeClaim"]))
    asked = [node_terms(each["template"]) for each in cloud.all(TEMPLATE)]
    assert asked == ([[{"matchExpressions": [near]}]] if key == ZONE else [])


def test_each_pod_with_dra_devices_names_its_own_claim():
    cloud = Cloud()
    cloud.ask(device_class(), claim_template("x"), gang("s", 2, pod={"claims": ["x"]}))
    claims = [each["template"]["spec"]["resourceClaims"] for each in cloud.all(TEMPLATE)]
    named = sorted(claim["resourceClaimName"] for (claim,) in claims)
    assert named == sorted(f"{pod['metadata']['name']}-x" for pod in cloud.pods())
    assert (cloud.counts(), len(cloud.autoscaler.bought)) == ([[1, 1]], 2)


def test_a_channel_becomes_a_node_for_each_pod():
    cloud, template = Cloud(), claim_template("rack")
    template["spec"]["spec"]["devices"]["requests"] = []
    cloud.ask(compute_domain("rack", 2), template, claimer("s", 2))
    spec = cloud.template()["spec"]
    (term,) = spec["affinity"]["podAntiAffinity"][REQUIRED]
    assert (term["topologyKey"], "resourceClaims" in spec) == ("kubernetes.io/hostname", False)


def test_a_request_has_at_most_32_kinds_of_pod():
    cloud = Cloud()
    cloud.ask(segmented("s", 66, size=2, level="zone"))
    assert cloud.counts() == [[2], [2] * 32]


def two_pools(*selectors):
    pods = (pod_spec(4, nodeSelector=each) for each in selectors)
    return clique_set(
        "s", *(clique(name, 2, pod=pod) for name, pod in zip("ab", pods, strict=True))
    )


@pytest.mark.parametrize(("second", "tries"), [({"pool": "b"}, 1), ({"other": "b"}, 2)])
def test_pods_that_need_different_node_groups_get_a_request_each(second, tries):
    cloud = Cloud(NodeGroup("a", labels={"pool": "a"}), NodeGroup("b", labels=second))
    cloud.ask(two_pools({"pool": "a"}, second))
    cloud.minutes(35 * (tries - 1))
    cloud.deliver()
    assert (len(serving(cloud)), cloud.record()["tries"]) == (4, tries)


def test_each_kind_of_pod_gets_a_buffer():
    cloud = Cloud(apis=[BUFFER])
    cloud.ask(clique_set("s", clique("a", 1, pod=pod_spec(1)), clique("b", 3, pod=pod_spec(4))))
    assert cloud.counts() == [[1], [3]]
