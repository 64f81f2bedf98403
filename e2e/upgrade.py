"""From an earlier commit to this tree, under running workloads. Run by `make test-upgrade`."""

import dataclasses
import os
import subprocess
import sys

import pytest
import yaml

from e2e.cluster import RESOURCES, until
from e2e.conftest import ROOT, Operator, as_operator, install
from e2e.devices import install_classes
from e2e.test_faults import assert_no_harm
from e2e.test_resilience import workload
from gangop.api import crds
from gangop.cli.sandbox import prepare
from gangop.kube.client import MERGE_PATCH
from gangop.sandbox import lifecycle
from tests.builders import (
    claimer,
    clique,
    clique_set,
    compute_domain,
    group,
    is_ready,
    pod_spec,
    uids,
    version_of,
    versioned,
)

BEHAVIOR = "sandbox.gangop.io/behavior"


@pytest.fixture(scope="session")
def earlier(tmp_path_factory):
    """The exported tree, with a virtual environment that has its own dependencies."""
    if not (commit := os.environ.get("GANGOP_E2E_FROM")):
        pytest.fail("Name the earlier commit: make test-upgrade FROM=<commit>", pytrace=False)
    directory = tmp_path_factory.mktemp("earlier")
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=directory, check=True)
    subprocess.run([sys.executable, "-m", "venv", directory / ".venv"], check=True)
    pip = [directory / ".venv/bin/pip", "install", "--quiet", "--constraint=constraints.txt"]
    subprocess.run([*pip, "--editable=."], cwd=directory, check=True)
    return directory


@pytest.fixture(scope="session")
def kubeconfig(earlier, tmp_path_factory):
    definitions = [yaml.safe_load(path.read_text()) for path in (earlier / "crds").glob("*.yaml")]
    options = dataclasses.replace(prepare(racks=0, start_seconds=0), definitions=definitions)
    with lifecycle.temporary(tmp_path_factory.mktemp("cluster") / "sandbox", options) as layout:
        yield layout.kubeconfig


@pytest.fixture(scope="session")
def operator_kubeconfig(kubeconfig):
    """Nothing of this tree is installed before the upgrade."""
    return kubeconfig


def rolling(version):
    """New pods stay unready until the test lets them go, which holds the rollout where it is."""
    fields = {"pod": versioned(version, gpus=1)}
    fields |= {"annotations": {BEHAVIOR: "unready"}} if version == "2" else {}
    members = clique("a", 3, 1, **fields), clique("b", 2, **fields)
    return clique_set("rolling", *members, groups=[group("g", ["b"], 2)])


def let_go(cluster, most=None):
    held = [p for p in cluster.pods("rolling") if BEHAVIOR in p["metadata"].get("annotations", {})]
    for pod in held[:most]:
        cluster.annotate("Pod", pod["metadata"]["name"], {BEHAVIOR: None})
    return held


def start_workloads(cluster, has):
    """Returns how many ready pods each set has that is at rest."""
    cluster.create(compute_domain("rack", 2))
    steady = {"serving": 14, "quorum": 2, "zero": 0}
    cluster.create(workload("serving", replicas=2))
    cluster.create(claimer("quorum", 2))
    cluster.create(clique_set("zero", clique("a"), replicas=0))
    cluster.create(clique_set("waiting", clique("a", 5, pod=pod_spec(gpus=4))))
    cluster.create(rolling("1"))
    if has("start_order.py"):
        members = clique("a"), clique("b")
        cluster.create(
            clique_set("ordered", *members, cliqueStartupType="CliqueStartupTypeInOrder")
        )
        steady["ordered"] = 2
    if has("reservations"):
        cluster.create(clique_set("shared", clique("a", 2, gpuShare={"fraction": 0.5})))
        steady["shared"] = 2
    cluster.wait_ready("serving", 14)
    cluster.scale("PodClique", "serving-0-a", 4)
    steady["serving"] += 1
    for name, count in (steady | {"rolling": 7}).items():
        until(lambda name=name: cluster.status("PodCliqueSet", name))
        if count:
            cluster.wait_ready(name, count)
    cluster.wait_reason("waiting", "InsufficientCapacity")
    return steady


def assert_every_object_reads(cluster):
    for kind in crds.KINDS:
        for each in cluster.list(kind.name):
            kind.model.model_validate({k: each[k] for k in ("spec", "status") if k in each})
            # The new schema must also take it back as it is.
            path = RESOURCES[kind.name].path(cluster.namespace, each["metadata"]["name"])
            query = {"dryRun": "All", "fieldValidation": "Strict"}
            patch = {"spec": each["spec"]}
            cluster.request("PATCH", path, patch, query=query, content_type=MERGE_PATCH)


def test_an_upgrade_restarts_no_pod(earlier, kubeconfig, cluster, idle_operator, tmp_path):
    def has(module):
        """The first releases lacked some features. All those with a `model` folder have them."""
        planning = earlier / "gangop" / "planning"
        return (planning / "model").is_dir() or (planning / module).exists()

    install_classes(cluster)
    cluster.add_rack(4)
    cluster.add_rack(1, "dra", gpus=0, gpu_roots="0")
    old = Operator(kubeconfig, tmp_path / "earlier.log")
    command = [earlier / ".venv/bin/gangop"]
    if (earlier / "gangop" / "install").exists():  # Its Lease is then where the new one looks.
        install(kubeconfig, command)
    old.start(command=command)
    try:
        steady = start_workloads(cluster, has)
        # Each fraction has been made twice, the first time with no claim.
        drafts = cluster.ever(lambda pod: pod["gone"])
        assert len(drafts) == steady.get("shared", 0)
        outdated = cluster.pods("rolling") if has("rollouts.py") else []
        if outdated:
            cluster.update(rolling("2"))
            until(lambda: let_go(cluster, 1))
            until(lambda: sum(version_of(pod) == "2" for pod in cluster.pods("rolling")) > 2)
        # As the manual has it: the CRDs and roles first, with the old operator still running.
        install(kubeconfig)
    finally:
        old.stop()
        print(old.log.read_text())
    assert "Traceback" not in old.log.read_text()
    before = uids(cluster.pods())
    assert not outdated or before & uids(outdated), "The rollout has already ended"

    idle_operator.kubeconfig = as_operator(kubeconfig, tmp_path)
    idle_operator.start()

    def rolled():
        let_go(cluster)
        pods = list(filter(is_ready, cluster.pods("rolling")))
        return len(pods) == 7 and not uids(pods) & uids(outdated)

    until(rolled, "the rollout to end")
    cluster.add_rack(5, "b")
    cluster.scale("PodCliqueSet", "zero", 1)
    for name, count in (steady | {"rolling": 7, "waiting": 5, "zero": 1}).items():
        # A new generation, so that the status is known to be the new operator's.
        edit = {"spec": {"updateStrategy": {"revisionHistoryLimit": 7}}}
        assert cluster.patch("PodCliqueSet", name, edit)["metadata"]["generation"] > 1
        cluster.wait_condition(name, "Updated")
        cluster.wait_ready(name, count)
    idle_operator.stop()
    after = cluster.pods()
    assert before - uids(outdated) <= uids(after)
    assert_no_harm(cluster, len(after) + len(outdated) + len(drafts), outdated + drafts)
    assert_every_object_reads(cluster)
    assert "Cannot read" not in idle_operator.log.read_text()
    print(f"Upgrade: {len(before)} pods, of which {len(before & uids(outdated))} were outdated")
