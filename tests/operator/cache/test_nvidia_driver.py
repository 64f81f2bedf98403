"""How the mode of NVIDIA's driver is learnt, and what follows when it changes."""

import asyncio

import pytest

from gangop.check import checker
from gangop.planning.model import compute_domains
from gangop.planning.model.driver_mode import DriverMode
from gangop.reports import explanation
from gangop.sandbox import nvidia_install
from gangop.sandbox.nvidia_install import GATE, NAMESPACE
from tests import commands
from tests.builders import (
    claimer,
    clique,
    clique_set,
    compute_domain,
    gang,
    group,
    pod_spec,
    uids,
)
from tests.planning.devices.test_managed_domains import DOMAIN, drive, sizes
from tests.reports.test_reports import scene_of
from tests.rig import Rig
from tests.simulator import clock
from tests.simulator.world import World

BINDING = "clusterrolebindings.rbac.authorization.k8s.io"
DEPLOYMENT = "deployments.apps"
NEWER = {"name": "LOG_VERBOSITY_CD_DAEMON", "value": "4"}


def gates(value):
    return {"name": "FEATURE_GATES", "value": value}


def controller(blocking=False, namespace=NAMESPACE, name="controller", **container):
    body = nvidia_install.controller(blocking)
    body["metadata"] = {"name": name, "namespace": namespace}
    body["spec"]["replicas"] = 1
    body["spec"]["template"]["spec"]["containers"][0] |= container
    return body


def daemon(blocking, domain="uid", namespace=NAMESPACE, name="daemon", **container):
    body = nvidia_install.daemon_set(domain, blocking)["spec"]["template"]
    body["spec"]["containers"][0] |= container
    body["spec"]["nodeName"] = "rack-node-0"
    meta = body["metadata"] | {"name": name, "namespace": namespace}
    return body | {"kind": "Pod", "metadata": meta, "status": {"phase": "Running"}}


def installed(blocking=None, nodes=6, **config):
    rig = Rig(nodes=nodes, **config)
    rig.put(nvidia_install.binding(), BINDING)
    if blocking is not None:
        rig.put(controller(blocking), DEPLOYMENT)
    return rig


def remember(rig, mode):
    meta = {"name": "gangop-driver", "namespace": "gangop-system"}
    rig.put({"metadata": meta, "data": {"mode": mode}}, "configmaps")


def shown(rig):
    (domain,) = rig.status("PodCliqueSet", "s")["computeDomains"]
    return domain["mode"], domain["modeSource"]


def three_pairs(**fields):
    member = clique("w", 2, pod=pod_spec(4))
    return clique_set("s", member, groups=[group("g", ["w"], 3)], computeDomain={}, **fields)


@pytest.mark.parametrize(
    ("image", "env", "blocks"),
    [
        ("nvidia/driver:v25.3.2", [], True),
        ("nvidia/driver:v25.3.0-rc.5-ubi9", [NEWER, gates(f"{GATE}=true,")], True),
        ("nvidia/driver:v25.8.0", [NEWER], False),
        ("mirror:5000/driver:v25.12.0@sha256:0", [], False),
        ("nvidia/driver:v0.4.0", [gates("MPSSupport=true,")], False),
        ("nvidia/driver:v0.4.0", [gates(f"MPSSupport=true, {GATE}=False")], True),
        ("nvidia/driver:v25.8.0", [gates(f"{GATE}=false,"), gates(f"{GATE}=true")], False),
        ("nvidia/driver:v25.8.0", [gates("AllBeta=false")], True),
        ("nvidia/driver:v25.8.0", [gates(f"AllBeta=false,{GATE}=true")], False),
        ("nvidia/driver@sha256:0", [NEWER], False),
        ("nvidia/driver@sha256:0", [], None),
        ("nvidia/driver:1.2.3", [], None),
        ("nvidia/driver:v25.8.0", [gates("$(GATES)")], None),
        ("nvidia/driver:v25.8.0", [{"name": "FEATURE_GATES", "valueFrom": {}}], None),
    ],
)
def test_the_deployment_shows_the_mode_by_its_release_and_its_gates(image, env, blocks):
    rig = installed()
    rig.put(controller(image=image, env=env), DEPLOYMENT)
    assert rig.cache.config.driver.blocks is blocks


@pytest.mark.parametrize("hidden", [{"envFrom": [{}]}, {"args": [f"--feature-gates={GATE}=0"]}])
def test_daemon_pods_decide_where_the_deployment_does_not(hidden):
    rig = installed()
    rig.put(controller(**hidden), DEPLOYMENT)
    assert rig.cache.config.driver == DriverMode()
    rig.put(daemon(False))
    assert rig.cache.config.driver == DriverMode(False, "DaemonPods")
    rig.put(daemon(False, "older", name="v25.3", env=[]))
    assert rig.cache.config.driver == DriverMode(exceptions=frozenset({"uid"}))
    rig.remove("Pod", "daemon")
    assert rig.cache.config.driver == DriverMode(True, "DaemonPods")


def test_copies_in_a_tenants_namespace_count_for_nothing():
    rig = installed()
    rig.put(controller(namespace="team"), DEPLOYMENT)
    rig.put(daemon(False, namespace="team"))
    # An admin may well have given some other role to an account of that name.
    other = nvidia_install.binding() | {"metadata": {"name": "other"}, "roleRef": {"name": "view"}}
    other["subjects"][0]["namespace"] = "team"
    rig.put(other, BINDING)
    assert rig.cache.config.driver == DriverMode()


def test_the_order_of_arrival_does_not_matter_and_other_objects_are_not_kept():
    rig = Rig(nodes=1)
    rig.put(daemon(False))
    rig.put(controller(True), DEPLOYMENT)
    rig.put(controller(name="web", command=["nginx"]), DEPLOYMENT)
    rig.put(nvidia_install.binding() | {"roleRef": {"name": "compute-domain-daemon"}}, BINDING)
    assert rig.cache.config.driver == DriverMode(True, "Deployment", frozenset({"uid"}))
    assert [each.name for each in rig.cache.informers[DEPLOYMENT].store] == ["controller"]
    rig.put(controller(command=["nginx"]), DEPLOYMENT)
    assert not list(rig.cache.informers[DEPLOYMENT].store)


def test_a_deployment_counts_once_it_has_rolled_out_and_a_retired_one_does_not():
    rig = installed(True)
    remember(rig, "Blocking")
    rolling = {"observedGeneration": 2, "replicas": 2, "updatedReplicas": 1}
    for status in {"observedGeneration": 1}, rolling:
        rig.put(controller(False) | {"status": status}, DEPLOYMENT)
        assert rig.cache.config.driver == DriverMode(True, "Remembered")
    rig.put(controller(False) | {"status": rolling | {"replicas": 1}}, DEPLOYMENT)
    rig.put(nvidia_install.controller(True), DEPLOYMENT)
    assert rig.cache.config.driver == DriverMode(False, "Deployment")


def test_the_answer_outlasts_the_driver_and_a_restart_and_is_written_once():
    async def run():
        world, writes = World(), []
        world.api.listeners.append(lambda plural, *_: writes.append(plural))
        world.api.create("clusterrolebindings", nvidia_install.binding())
        body = world.api.create("deployments", controller())
        async with world.running():
            await asyncio.sleep(5)
            world.api.delete("deployments", body, None)
            world.link.crashed.set()
            await asyncio.sleep(60)
            assert (world.starts, writes.count("configmaps")) == (2, 1)
            assert world.manager.cache.config.driver == DriverMode(False, "Remembered")

    clock.run(run())


@pytest.mark.parametrize(
    ("flag", "written", "driver", "expected", "known"),
    [
        ("Auto", None, None, ("Blocking", "Assumed"), False),
        ("Auto", None, True, ("Blocking", "Deployment"), True),
        ("Auto", None, False, ("NonBlocking", "Deployment"), False),
        ("Blocking", None, False, ("Blocking", "Flag"), True),
        ("Blocking", "Auto", False, ("NonBlocking", "Deployment"), False),
        ("Auto", "NonBlocking", True, ("NonBlocking", "Spec"), False),
    ],
)
def test_the_spec_overrides_the_flag_which_overrides_the_driver(
    flag, written, driver, expected, known
):
    rig = installed(driver, compute_domain_mode=flag)
    rig.put(compute_domain("rack", 9))
    rig.put(claimer("s", 2, spec={"computeDomainMode": written}))
    rig.converge()
    assert (shown(rig), len(rig.released())) == (expected, 0 if expected[0] == "Blocking" else 2)
    owner = rig.cache.sets.get("team", "s")
    assert compute_domains.is_known_to_block(owner, rig.cache.config) == known
    message = rig.status("PodCliqueSet", "s").get("message", "")
    assert ("computeDomainMode: NonBlocking" in message) == (expected[1] in ("Assumed", "Flag"))


def test_a_domain_that_was_made_for_a_quorum_heals_and_grows_once_the_mode_is_known():
    rig = installed(nodes=8)
    rig.put(three_pairs())
    drive(rig)
    rig.scale("PodCliqueScalingGroup", "s-0-g", 2)
    drive(rig)
    assert "gangop assumes" in rig.status("PodCliqueSet", "s")["message"]
    rig.lose("s-0-g-1-w-0")
    before = uids(rig.released())
    assert len(before) == 3
    rig.put(controller(), DEPLOYMENT)
    drive(rig)
    assert (len(rig.released()), rig.status("PodCliqueSet", "s").get("reason")) == (4, None)
    rig.scale("PodCliqueScalingGroup", "s-0-g", 4)
    drive(rig)
    assert (len(rig.released()), sizes(rig)) == (8, {"s-0-default": 6})
    assert before <= uids(rig.released())


def test_learning_that_the_driver_does_not_block_spares_pods_that_have_yet_to_start():
    rig = installed()
    rig.put(three_pairs())
    drive(rig, Rig.schedule)
    before = uids(rig.released())
    rig.put(controller(), DEPLOYMENT)
    drive(rig, Rig.schedule)
    assert (uids(rig.pods()), len(before)) == (before, 6)


@pytest.mark.parametrize("was_blocking", [True, False])
def test_a_domain_keeps_the_mode_of_its_daemons_until_it_is_made_again(was_blocking):
    old, new = ("Blocking", "NonBlocking") if was_blocking else ("NonBlocking", "Blocking")
    rig = installed(was_blocking)
    rig.put(gang("s", 3, 2, computeDomain={}))
    drive(rig)
    before = uids(rig.released("s-"))
    rig.put(daemon(was_blocking, rig.all(DOMAIN)[0]["metadata"]["uid"]))
    rig.remove(DEPLOYMENT, "controller")
    rig.put(controller(not was_blocking), DEPLOYMENT)
    drive(rig)
    assert (shown(rig), uids(rig.pods("s-"))) == ((old, "DaemonPods"), before)
    assert "reason" not in rig.status("PodCliqueSet", "s")
    rig.scale("PodClique", "s-0-w", 4)
    drive(rig)
    assert len(rig.released("s-")) == (3 if was_blocking else 4)
    for suspend in True, False:
        rig.edit("PodCliqueSet", "s", lambda body, on=suspend: body["spec"].update(suspend=on))
        drive(rig)
    assert (shown(rig), len(rig.released("s-"))) == ((new, "Deployment"), 4)
    assert sizes(rig) == {"s-0-default": 0 if was_blocking else 4}


def test_a_stale_memory_is_corrected_by_the_first_daemon():
    rig = installed()
    remember(rig, "NonBlocking")
    rig.put(gang("s", 3, computeDomain={}))
    drive(rig, Rig.schedule)
    assert sizes(rig) == {"s-0-default": 0}
    rig.put(daemon(True, rig.all(DOMAIN)[0]["metadata"]["uid"]))
    drive(rig, lambda rig: rig.converge(lambda pod: False))
    assert (sizes(rig), len(rig.released("s-"))) == ({"s-0-default": 3}, 3)


def test_running_pods_stay_when_a_set_is_told_that_the_driver_blocks():
    rig = installed(False)
    rig.put(compute_domain("rack", 9))
    rig.put(claimer("t", 2))
    rig.put(gang("s", 3, computeDomain={}))
    drive(rig)
    before = uids(rig.released())
    for name in "st":
        rig.edit("PodCliqueSet", name, lambda b: b["spec"].update(computeDomainMode="Blocking"))
    rig.wait(24 * 3600)
    assert (uids(rig.pods()), len(before)) == (before, 5)


@pytest.mark.parametrize("nodes", [1, 6], ids=["no room", "too few pods"])
@pytest.mark.parametrize("blocking", [None, True])
def test_explain_names_the_override_only_while_the_mode_is_assumed(blocking, nodes):
    rig = installed(blocking, nodes)
    rig.put(compute_domain("rack", 2 if nodes == 1 else 3))
    rig.put(clique_set("s", clique("w", 2, pod=pod_spec(4, claims=["rack"]))))
    rig.converge()
    said = str(explanation.explain(scene_of(rig)).to_json())
    assert ("computeDomainMode" in said) == (blocking is None)


@pytest.mark.parametrize("source", ["deployments", "pods", "configmaps"])
def test_check_asks_the_cluster(monkeypatch, source):
    async def survey(*_):
        return checker.World()

    monkeypatch.setattr(checker, "survey", survey)
    api, bodies = commands.in_memory(monkeypatch), (compute_domain("rack", 9), claimer("s", 2))
    api.create("clusterrolebindings", nvidia_install.binding())
    api.create("namespaces", {"metadata": {"name": "gangop-system"}})
    assert "gangop assumes" in commands.said(commands.check(*bodies)[1], "error")
    meta = {"name": "gangop-driver", "namespace": "gangop-system"}
    record = {"metadata": meta, "data": {"mode": "NonBlocking"}}
    api.create(source, {"deployments": controller(), "pods": daemon(False)}.get(source, record))
    assert "numNodes" not in commands.said(commands.check(*bodies)[1], "error")
