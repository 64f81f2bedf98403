from datetime import UTC, datetime, timedelta

import pytest

from e2e.cluster import until
from gangop.kube.client import ApiError
from tests.builders import (
    clique,
    clique_set,
    condition,
    is_gated,
    is_ready,
    plain_pod,
    pod_spec,
    quota,
    uids,
)


def forbid(cluster, resource, expression, probe):
    """Refuses what the CEL expression matches. Returns a function that lifts the policy."""
    api, name = "admissionregistration.k8s.io/v1", cluster.namespace
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    policy = {
        "matchConstraints": {
            "resourceRules": [rule | {"resources": [resource]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
        },
        "validations": [{"expression": f"!({expression})", "message": "not on this cluster"}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    for kind, spec in (("Policy", policy), ("PolicyBinding", binding)):
        kind = f"ValidatingAdmission{kind}"
        cluster.create({"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec})

    def in_force():
        try:
            cluster.create(probe, dryRun="All")
        except ApiError as error:
            return "not on this cluster" in error.message
        return False

    until(in_force)
    return lambda: cluster.delete("ValidatingAdmissionPolicyBinding", name)


def test_a_quota_of_12_goes_whole_to_one_set_of_10_at_a_time(cluster, idle_operator):
    cluster.add_rack(2)
    cluster.set_quota(quota(12))
    for name in "abc":
        cluster.create(clique_set(name, clique("w", 10)))
    idle_operator.start()
    (winner,) = until(
        lambda: [n for n in "abc" if cluster.status("PodCliqueSet", n).get("readyPods") == 10]
    )
    waiting = [name for name in "abc" if name != winner]
    for name in waiting:
        cluster.wait_reason(name, "PodCreationFailed", "exceeded quota: limit")
    until(lambda: len(cluster.pods()) == 10)
    assert uids(cluster.ever(lambda pod: not is_gated(pod))) == uids(cluster.pods(f"{winner}-"))
    cluster.delete("PodCliqueSet", winner)
    (second,) = until(
        lambda: [n for n in waiting if cluster.status("PodCliqueSet", n).get("readyPods") == 10]
    )
    until(lambda: len(cluster.pods()) == len(cluster.pods(f"{second}-")) == 10)


def test_room_in_a_quota_goes_to_the_oldest_waiting_set(cluster, operator):
    cluster.add_rack(1)
    cluster.set_quota(quota(0))
    oldest = cluster.create(clique_set("c", clique("w", 3)))
    cluster.wait_reason("c", "PodCreationFailed")
    # Ages are whole seconds, and between equals the name decides.
    born = datetime.fromisoformat(oldest["metadata"]["creationTimestamp"])
    until(lambda: datetime.now(UTC) >= born + timedelta(seconds=1))
    for name in "adb":
        cluster.create(clique_set(name, clique("w", 3)))
        cluster.wait_reason(name, "PodCreationFailed")
    cluster.set_quota(quota(3))
    ready = until(lambda: [pod for pod in cluster.pods() if is_ready(pod)])
    assert {pod["metadata"]["labels"]["gangop.io/podcliqueset"] for pod in ready} == {"c"}
    cluster.wait_ready("c", 3)


@pytest.mark.parametrize("direct", ["false", "true"])
def test_a_member_that_a_policy_refuses_is_named(cluster, idle_operator, direct):
    idle_operator.start(f"--direct-launch={direct}")
    cluster.add_rack(1)
    lift = forbid(
        cluster, "pods", "object.metadata.name.startsWith('s-0-b-1')", plain_pod("s-0-b-1")
    )
    cluster.create(clique_set("s", clique("a", 2), clique("b", 2)))
    cluster.create(clique_set("other", clique("a")))
    cluster.wait_reason("s", "PodCreationFailed", "not on this cluster")
    until(lambda: "s-0-b-1" in condition(cluster.get("PodCliqueSet", "s"), "Scheduled")["message"])
    for name in ("s", "s-0"):
        assert "s-0-b-1" in cluster.wait_event(name, "PodCreationFailed")[0]["message"]
    until(lambda: not cluster.pods("s-"))
    others = cluster.wait_ready("other", 1)
    released = uids(cluster.ever(lambda pod: not is_gated(pod)))
    # No dry run foresees a refusal by name, so a direct launch is taken back.
    assert bool(released - uids(others)) == (direct == "true")
    lift()
    pods = cluster.wait_ready("s", 4)
    assert uids(pods) <= uids(cluster.ever(is_gated))


def test_a_refused_service_is_reported(cluster, operator):
    cluster.add_rack(1)
    probe = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "probe"}}
    lift = forbid(cluster, "services", "true", probe | {"spec": {"clusterIP": "None"}})
    cluster.create(clique_set("s", clique("a")))
    cluster.wait_reason("s", "WriteFailed", "Cannot create the Service s-0")
    cluster.wait_reason("s-0", "WriteFailed", "not on this cluster", kind="PodGang")
    lift()
    cluster.wait_ready("s", 1)


def test_a_misspelt_pod_field_is_named_before_and_after_the_set_runs(cluster, operator):
    cluster.add_rack(1)
    misspelt = clique_set("s", clique("a", 2, pod=pod_spec(nodeSelecter={"a": "b"})))
    cluster.create(misspelt)
    status = cluster.wait_reason("s", "PodCreationFailed", 'unknown field "spec.nodeSelecter"')
    assert "spec.template.cliques[0]" in status["message"]
    cluster.update(clique_set("s", clique("a", 2)))
    before = uids(cluster.wait_ready("s", 2))
    cluster.update(misspelt)
    cluster.wait_reason("s", "InvalidSpec", 'unknown field "spec.nodeSelecter"')
    assert uids(cluster.pods()) == before


def test_an_object_that_does_not_match_is_never_adopted(cluster, operator):
    cluster.add_rack(1)
    meta = {"name": "s-0", "labels": {"gangop.io/podcliqueset": "s"}}
    foreign = cluster.create(
        {"apiVersion": "v1", "kind": "Service", "metadata": meta, "spec": {"clusterIP": "None"}}
    )
    cluster.create(clique_set("s", clique("a")))
    cluster.wait_reason("s", "NameConflict", "Service s-0")
    assert cluster.get("Service", "s-0") == foreign
    assert not cluster.pods()
    cluster.delete("Service", "s-0")
    cluster.wait_ready("s", 1)


def test_only_our_own_gate_is_removed(cluster, operator):
    cluster.add_rack(1)
    theirs = [{"name": "example.com/admission"}]
    cluster.create(clique_set("s", clique("a", 2, pod=pod_spec(schedulingGates=theirs))))
    cluster.wait_reason("s", "WaitingForSchedulingGate", "example.com/admission")
    until(lambda: [pod["spec"]["schedulingGates"] for pod in cluster.pods()] == [theirs, theirs])
    for pod in cluster.pods():
        cluster.patch("Pod", pod["metadata"]["name"], {"spec": {"schedulingGates": []}})
    cluster.wait_ready("s", 2)
