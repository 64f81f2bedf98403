"""What the API server itself takes and refuses."""

import re

import pytest
import yaml

from e2e.cluster import until
from e2e.conftest import ROOT, UPSTREAM, needs_upstream
from gangop.kube.client import ApiError
from gangop.sandbox import nvidia_objects
from tests.builders import clique, clique_set, compute_domain, condition, group, strategy, uids

AT_APPLY = {
    "minAvailable is above replicas": clique_set("s", clique("a", 2, 3)),
    "podCliqueScalingGroups[0].minAvailable": clique_set(
        "s", clique("a"), groups=[group("g", ["a"], 1, 2)]
    ),
    "unknown clique typo": clique_set("s", clique("a"), groups=[group("g", ["a", "typo"])]),
    "cliques[1]: Duplicate value": clique_set("s", clique("a"), clique("a")),
    "terminationDelay: Invalid value": clique_set("s", clique("a"), terminationDelay="4 hours"),
    "both 0": clique_set("s", clique("a"), spec=strategy(maxUnavailable="0%", maxSurge=0)),
    "maxSurge: Invalid value": clique_set("s", clique("a"), spec=strategy(maxSurge="101%")),
    "whole number from 0": clique_set("s", clique("a"), spec=strategy(maxUnavailable=-1)),
    "at most 32 devices": clique_set(
        "s", clique("a", devices={"gpu": {"count": 11}, "nic": {"perGPU": 2}})
    ),
    "past the 10m": clique_set("s", clique("a"), deviceReadiness={"timeout": "11m"}),
    "above zero": clique_set("s", clique("a"), terminationDelay="0s"),
    "start it with a letter": clique_set("1s", clique("a")),
    "metadata.name is part of": clique_set("a.b", clique("a")),
    "cliques[0].name": clique_set("s", clique("a.b")),
    "at the largest index": clique_set("s" * 57, clique("a", 11)),
    "spec.replicas: Invalid value: -1": clique_set("s", clique("a"), replicas=-1),
    "less than or equal to 100000": clique_set("s", clique("a", 100_001)),
    'unknown field "spec.template.clique"': clique_set("s", clique("a"), clique=[]),
}


def test_bad_input_is_refused_at_apply(cluster):
    for words, manifest in AT_APPLY.items():
        assert words in cluster.kubectl("apply", "-f", "-", body=manifest).stderr
    assert not cluster.list("PodCliqueSet")


def test_immutable_fields(cluster):
    def manifest(first=None, second=None, groups=None, **fields):
        cliques = first or clique("a", 3, 2), second or clique("b", 2)
        return clique_set("s", *cliques, groups=groups or [group("g", ["b"], 2)], **fields)

    cluster.create(manifest())
    for words, changed in {
        "roleName is immutable": manifest(clique("a", 3, 2, spec={"roleName": "r"})),
        "cliqueStartupType is immutable": manifest(cliqueStartupType="CliqueStartupTypeInOrder"),
        "has completion is immutable": manifest(spec={"completion": {}}),
        "topologyConstraint is immutable": manifest(topologyConstraint={"packDomain": "rack"}),
    }.items():
        with pytest.raises(ApiError) as refusal:
            cluster.update(changed)
        assert words in refusal.value.message
    cluster.update(manifest(clique("b", 2, 2), clique("a", 0, 2)))
    cluster.update(manifest(clique("c", 3, 1), groups=[group("h", ["b", "c"], 2, 2)]))


def test_an_ordered_set_takes_new_cliques_but_no_new_order(cluster):
    def manifest(names):
        return clique_set("s", *map(clique, names), cliqueStartupType="CliqueStartupTypeInOrder")

    cluster.create(manifest("abc"))
    cluster.update(manifest("adc"))
    with pytest.raises(ApiError, match="the order of cliques"):
        cluster.update(manifest("cda"))


def test_defaults_and_explain(cluster):
    manifest = clique_set("s", {"name": "a", "spec": {"podSpec": {}}})
    del manifest["spec"]["replicas"]
    assert cluster.create(manifest)["spec"] == {
        "replicas": 0,
        "admission": "Fit",
        "updateStrategy": {"type": "RollingRecreate"},
        "template": {
            "cliques": [{"name": "a", "spec": {"replicas": 1, "podSpec": {}}}],
            "cliqueStartupType": "CliqueStartupTypeAnyOrder",
            "headlessServiceConfig": {"publishNotReadyAddresses": True},
            "schedulingTimeout": "5m",
            "terminationDelay": "4h",
        },
    }
    explained = cluster.kubectl("explain", "pcs.spec.template.cliques.spec.minAvailable")
    assert "How many pods the gang needs" in explained.stdout


def test_a_child_cannot_be_scaled_below_its_minimum(cluster, operator):
    cluster.add_rack(1)
    cluster.create(clique_set("s", clique("a", 3), clique("b"), groups=[group("g", ["b"], 2, 2)]))
    before = uids(cluster.wait_ready("s", 5))
    for kind, name, least in (("pclq", "s-0-a", 3), ("pcsg", "s-0-g", 2)):
        refused = cluster.kubectl("scale", kind, name, "--replicas=1")
        assert f"scale to at least {least}, or to 0" in refused.stderr
    assert uids(cluster.pods()) == before


@needs_upstream
def test_every_grove_sample_is_valid_and_gets_a_verdict(cluster, operator):
    documents = [
        document
        for path in sorted((UPSTREAM / "grove-samples").iterdir())
        for document in yaml.safe_load_all(path.read_text())
        if document and document["kind"] == "PodCliqueSet"
    ]
    assert documents
    for document in documents:
        document["metadata"].pop("namespace", None)
        name = cluster.create(document | {"apiVersion": "gangop.io/v1alpha1"})["metadata"]["name"]
        verdict = until(lambda n=name: condition(cluster.get("PodCliqueSet", n), "Accepted"))
        assert verdict["status"] == "True" or re.search("lacks the CRD", verdict["message"])


@needs_upstream
def test_the_simulated_driver_writes_what_the_real_crd_allows(cluster, operator):
    kind, ours = "CustomResourceDefinition", nvidia_objects.definition()
    real = yaml.safe_load((UPSTREAM / "crds/resource.nvidia.com_computedomains.yaml").read_text())
    cluster.patch(kind, ours["metadata"]["name"], {"spec": real["spec"]})
    try:
        cluster.add_rack(18)
        assert cluster.kubectl("apply", "-f", ROOT / "examples/nvl72.yaml").returncode == 0
        cluster.wait_ready("nvl72", 18)
        cluster.create(compute_domain("empty", 0))
        until(lambda: cluster.status("ComputeDomain", "empty").get("status") == "Ready")
    finally:
        cluster.patch(kind, ours["metadata"]["name"], {"spec": ours["spec"]})
