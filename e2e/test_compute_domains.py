import sys

from e2e.cluster import until
from gangop.sandbox import nvidia_objects
from gangop.sandbox.nvidia_driver import MODE
from tests.builders import (
    claimer,
    clique,
    clique_set,
    compute_domain,
    is_gated,
    is_ready,
    plain_pod,
    quota,
    twelve_plus_six,
)

CRD = "CustomResourceDefinition"
# The operator, with the rule that deadlocks in place of its own.
WAITS_FOR_READINESS = """
from gangop.planning.scheduling import gates
gates.waits_for_base = lambda gang: gang.base is not None and not gang.base.ready
from gangop.cli.main import main
main()
"""


def released(pod):
    return not is_gated(pod)


def test_twelve_plus_six_come_up_in_a_blocking_domain(cluster, operator):
    cluster.add_rack(18)
    cluster.create(compute_domain("rack", 18))
    cluster.create(twelve_plus_six())
    cluster.wait_ready("llm", 18)
    assert cluster.status("PodCliqueSet", "llm")["computeDomains"] == [
        {"name": "rack", "blocking": True, "mode": "Blocking", "modeSource": "Deployment"}
        | dict.fromkeys(("requiredNodes", "scheduledNodes", "joinedNodes", "readyNodes"), 18)
    ]
    assert len(cluster.ever(is_ready)) == 18
    bound = set()
    for pod in cluster.history:
        if pod["metadata"]["labels"]["gangop.io/podgang"] != "llm-0":
            assert is_gated(pod) or len(bound) >= 12
        if "nodeName" in pod["spec"]:
            bound.add(pod["metadata"]["uid"])
        assert not is_ready(pod) or len(bound) == 18


def test_a_rule_that_waits_for_readiness_stalls_at_12_bound_and_6_gated(cluster, idle_operator):
    idle_operator.start(command=[sys.executable, "-c", WAITS_FOR_READINESS])
    cluster.add_rack(18)
    cluster.create(compute_domain("rack", 18))
    cluster.create(twelve_plus_six())
    words = "needs 18 nodes: 12 scheduled, 12 joined, 0 ready"
    cluster.wait_reason("llm", "WaitingForComputeDomain", words)
    assert (len(cluster.bound()), len(cluster.gated()), cluster.ever(is_ready)) == (12, 6, [])
    idle_operator.stop()
    idle_operator.start()
    cluster.wait_ready("llm", 18)


def test_an_unsatisfiable_domain_heals_by_scaling_up(cluster, operator):
    cluster.add_rack(18)
    cluster.create(compute_domain("rack", 18))
    cluster.create(twelve_plus_six(prefill=3))
    cluster.wait_reason("llm", "ComputeDomainUnsatisfiable", "needs 18 nodes, but only 15 pods")
    cluster.wait_event("llm", "ComputeDomainUnsatisfiable")
    until(lambda: len(cluster.gated()) == 15)
    assert not cluster.ever(released)
    cluster.scale("PodCliqueScalingGroup", "llm-0-prefill", 4)
    cluster.wait_ready("llm", 18)


def test_an_unsatisfiable_domain_heals_when_it_is_replaced(cluster, operator):
    cluster.add_rack(3)
    cluster.create(compute_domain("rack", 4))
    cluster.create(claimer("s", 3))
    until(lambda: len(cluster.list("ResourceClaim")) == 3, "claims on the first domain's UID")
    cluster.delete("ComputeDomain", "rack")
    cluster.wait_reason("s", "WaitingForClaimTemplate", "rack-channel")
    assert not cluster.ever(released)
    until(lambda: not cluster.get("ComputeDomain", "rack"))
    cluster.create(compute_domain("rack", 3))
    cluster.wait_ready("s", 3)


def test_other_sets_and_other_workloads_make_up_the_quorum(cluster, operator):
    cluster.add_rack(5)
    cluster.create(compute_domain("rack", 5))
    cluster.create(claimer("a", 2))
    cluster.create(claimer("b", 2))
    cluster.wait_reason("a", "ComputeDomainUnsatisfiable", "only 4 pods")
    cluster.create(plain_pod("other", claims=["rack"]))
    cluster.wait_ready("a", 2)
    cluster.wait_ready("b", 2)


def test_a_quota_of_12_does_not_strand_the_base_gang(cluster, operator):
    cluster.add_rack(18)
    cluster.set_quota(quota(12))
    cluster.create(compute_domain("rack", 18))
    cluster.create(twelve_plus_six())
    cluster.wait_reason("llm", "PodCreationFailed", "exceeded quota")
    until(lambda: not cluster.pods())
    assert not cluster.ever(released)
    cluster.set_quota(quota(18))
    cluster.wait_ready("llm", 18)


def test_pods_beyond_the_quorum_stay_gated_and_a_lost_member_is_replaced(cluster, operator):
    cluster.add_rack(5)
    cluster.create(compute_domain("rack", 3))
    cluster.create(claimer("s", 5, 2))
    cluster.wait_reason("s", "ComputeDomainFull", "The minimum is running")
    until(lambda: sum(map(is_ready, cluster.pods())) == 3)
    cluster.delete("Pod", cluster.pod("s-0-a-1")["metadata"]["name"])
    until(lambda: len(cluster.ever(is_ready)) == 4)
    assert len(cluster.gated()) == 2


def test_a_driver_that_does_not_block_is_a_setting_that_a_set_overrides(cluster, idle_operator):
    idle_operator.start(GANGOP_COMPUTE_DOMAIN_MODE="NonBlocking")
    cluster.add_rack(2)
    cluster.create(compute_domain("rack", 18, **{MODE: "default"}))
    cluster.create(claimer("s", 2, spec={"computeDomainMode": "Blocking"}))
    cluster.wait_reason("s", "ComputeDomainUnsatisfiable", "--compute-domain-mode=NonBlocking")
    cluster.patch("PodCliqueSet", "s", {"spec": {"computeDomainMode": None}})
    cluster.wait_ready("s", 2)


def test_a_domain_that_the_cache_has_yet_to_see_is_not_missed(cluster, proxy, operator):
    cluster.add_rack(2)
    proxy.frozen.add("computedomains")
    template = nvidia_objects.claim_template(cluster.create(compute_domain("other", 0)))
    template["metadata"] = {"name": "rack-channel"}
    cluster.create(template)
    cluster.create(compute_domain("rack", 3))
    cluster.create(claimer("s", 2))
    cluster.wait_reason("s", "ComputeDomainUnsatisfiable")
    assert not cluster.ever(released)


def test_the_crd_may_be_absent_and_come_later(cluster, idle_operator):
    name = nvidia_objects.definition()["metadata"]["name"]
    cluster.add_rack(2)
    cluster.delete(CRD, name)
    try:
        until(lambda: not cluster.get(CRD, name))
        idle_operator.start()
        cluster.create(clique_set("plain", clique("a", 2)))
        cluster.wait_ready("plain", 2)
        cluster.delete("PodCliqueSet", "plain")
        until(lambda: not cluster.list("Pod") and not cluster.list("PodGang"))
        cluster.create(claimer("s", 2))
        cluster.wait_reason("s", "WaitingForClaimTemplate")
        assert "computedomains" not in idle_operator.log.read_text()
    finally:
        cluster.create(nvidia_objects.definition())
        until(lambda: cluster.kubectl("get", "computedomains").returncode == 0)
    cluster.create(compute_domain("rack", 2))
    cluster.wait_ready("s", 2)
    until(lambda: cluster.status("PodCliqueSet", "s")["computeDomains"][0]["readyNodes"] == 2)


def test_a_quota_on_claims_does_not_strand_a_quorum(cluster, operator):
    def claims(most):
        return quota(0) | {"spec": {"hard": {"count/resourceclaims.resource.k8s.io": str(most)}}}

    cluster.add_rack(3)
    cluster.set_quota(claims(2))
    cluster.create(compute_domain("rack", 3))
    cluster.create(claimer("s", 3))
    until(lambda: len(cluster.list("ResourceClaim")) == 2)
    cluster.wait_reason("s", "WaitingForClaims", "ResourceQuota")
    assert not cluster.ever(released)
    cluster.set_quota(claims(3))
    cluster.wait_ready("s", 3)
