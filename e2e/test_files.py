"""`gangop check` against a real API server, and what `gangop convert` prints brought up on one."""

import json

import pytest
import yaml

from e2e.cluster import RESOURCES, until
from e2e.conftest import ROOT, UPSTREAM, needs_upstream
from e2e.test_backends import bind, install  # noqa: F401
from gangop import backends
from gangop.backends.kai import TOPOLOGY
from gangop.kube.client import ApiError
from gangop.manifests.documents import walk
from gangop.sandbox.nodes import SIMULATED
from tests import commands
from tests.builders import (
    claim_template,
    gang,
    packed,
    plain_pod,
    quota,
    topology_binding,
    uids,
)
from tests.check.test_check import AGAINST_RULES, WITHIN_RULES
from tests.commands import fits, gangop, said


@pytest.fixture
def check(cluster, kubeconfig):
    def run(*bodies, config=kubeconfig):
        return commands.check(*bodies, flags=["--kubeconfig", config, "-n", cluster.namespace])

    return run


def test_the_server_agrees_with_the_restated_rules(cluster):
    def send(body):
        cluster.request("POST", cluster.path(body["kind"]), body, query={"dryRun": "All"})

    for _, body in AGAINST_RULES:
        with pytest.raises(ApiError) as refusal:
            send(body)
        assert commands.check(body)[1]["findings"][0]["message"][:-1] in refusal.value.message or (
            "unknown clique" in refusal.value.message
        )
    for body in WITHIN_RULES:
        send(body)


def test_check_counts_victims_that_a_set_would_give_up(cluster, operator, check):
    cluster.add_rack(1)
    cluster.create(gang("low", 1))
    cluster.wait_ready("low", 1)
    code, report = check(gang("s", 1, priorityClassName=cluster.add_priority(100)))
    assert (code, "would preempt 1 " in said(report, "warning")) == (0, True)


def test_check_tells_now_from_later_and_never_and_writes_nothing(cluster, check):
    nodes, _ = cluster.add_rack(3), cluster.add_rack(2, "b")
    wanted = gang("s", 3, **packed("nvlink"))
    code, report = check(wanted)
    assert (code, fits(report), said(report, "warning")) == (0, ["Now"], "")
    code, report = check(gang("s", 4, **packed("nvlink")))
    assert (code, "the best has 3" in said(report, "error")) == (1, True)

    cluster.create(plain_pod("other", gpus=4, nodeName=nodes[0]))
    code, report = check(wanted)
    assert (code, "1 used in this namespace" in said(report, "warning")) == (3, True)
    urgent = gang("s", 3, priorityClassName=cluster.add_priority(100), **packed("nvlink"))
    code, report = check(urgent)
    assert (code, "would preempt 1 " in said(report, "warning")) == (0, True)

    code, report = check(gang("s", 1, pod={"dnsPolicy": "Nope"}))
    assert (code, "podSpec.dnsPolicy: PodCreationFailed" in said(report, "error")) == (1, True)
    cluster.set_quota(quota(2))
    code, report = check(gang("s", 3))
    assert (code, "The minimums need 3 pods" in said(report, "warning")) == (3, True)
    assert not cluster.list("PodCliqueSet")
    assert [pod["metadata"]["name"] for pod in cluster.list("Pod")] == ["other"]


def test_a_user_who_may_not_list_nodes_gets_a_note(cluster, check, tmp_path):
    path = cluster.path("ServiceAccount", "default", "token")
    token = cluster.request("POST", path, {"spec": {}})["status"]["token"]
    config = json.loads(cluster.kubectl("config", "view", "--flatten", "--minify", "-ojson").stdout)
    config["users"][0]["user"] = {"token": token}
    (tmp_path / "limited").write_text(json.dumps(config))
    code, report = check(gang("s", 2), config=tmp_path / "limited")
    assert (code, fits(report)) == (0, ["Unknown"])
    assert "You may not list nodes" in said(report, "note")
    assert "You may not write pods" in said(report, "note")


def test_the_converted_examples_come_up_and_can_be_checked_again(cluster, operator, check):
    cluster.add_rack(11)
    done = gangop("convert", "-f", ROOT / "examples/migrating")
    bodies = list(yaml.safe_load_all(done.stdout))
    assert set(fits(check(*bodies)[1])) == {"Now"}
    for body in bodies:
        cluster.create(body)
    sizes = {"chat": 5, "engine": 6, "sweep": 4, "allreduce": 2}
    before = uids([pod for name, pods in sizes.items() for pod in cluster.wait_ready(name, pods)])
    code, report = check(*bodies)
    assert (code, set(fits(report))) == (0, {"Now"}), report
    bodies[0]["spec"]["template"]["cliques"][0]["spec"]["roleName"] = "another"
    assert "roleName is immutable" in said(check(*bodies)[1], "error")
    assert uids(cluster.pods()) == before


@needs_upstream
@pytest.mark.parametrize("sample", sorted(UPSTREAM.glob("grove-samples/*")), ids=lambda p: p.stem)
def test_each_grove_sample_converts_and_comes_up(cluster, install, operator, check, sample):  # noqa: F811
    done = gangop("convert", "--no-keep-env", "-f", sample)
    assert done.exit_code == 0, done.stderr
    assert not any(word in done.stdout for word in ("grove.io", "GROVE_"))
    bodies = list(yaml.safe_load_all(done.stdout))
    labels = {"node_role.e2e.grove.nvidia.com": "agent", "e2e/block": "a"}
    nodes = cluster.add_rack(14, labels=labels)
    _provide(cluster, bodies)
    if uses_kai := "kai-scheduler" in done.stdout:
        install(backends.KAI.api, "upstream")
        install(TOPOLOGY, "upstream")
    for body in bodies:
        body["metadata"].pop("namespace", None)
    until(lambda: check(*bodies)[0] == 0, "check to pass")
    report = check(*bodies)[1]
    assert set(fits(report)) == {"Unknown" if uses_kai else "Now"}

    for body in bodies:
        cluster.create(body)
    (owner,) = report["sets"]
    pods = sum(each["pods"] for each in owner["gangs"])
    if uses_kai:  # It does not run here, so the test binds in its place.
        until(lambda: bind(cluster, nodes[0]) or len(cluster.bound()) == pods)
    cluster.wait_ready(owner["name"], pods)
    made = {each["metadata"]["name"] for each in cluster.list("PodGang")}
    assert made == {each["name"] for each in owner["gangs"]}


def _provide(cluster, bodies):
    """The objects that the sample refers to."""
    values = [(path, value) for body in bodies for path, value in walk(body) if path]
    for name in {value for path, value in values if path[-1] == "topologyName"}:
        levels = {"block": "e2e/block", "rack": SIMULATED, "host": "kubernetes.io/hostname"}
        cluster.create(topology_binding(name, **levels))
    for path, entry in values:
        if path[-2:-1] == ("resourceSharing",) and (home := entry.get("namespace")):
            if not cluster.get("Namespace", home):
                cluster.create(
                    {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home}}
                )
            meta = {"name": entry["name"], "annotations": {"gangop.io/share-with": "*"}}
            body = claim_template("") | {"metadata": meta}
            cluster.request("POST", RESOURCES[body["kind"]].path(home), body)
