"""Grove's start-up scenarios (SO), and the barrier itself."""

import signal
import subprocess

import pytest

from gangop.api import names
from gangop.planning.spec.barriers import with_barrier
from tests.builders import (
    clique,
    clique_set,
    compute_domain,
    hostnames,
    is_barred,
    is_ready,
    pod_spec,
    ten_pods,
)
from tests.rig import Rig, both_paths

IN_ORDER, EXPLICIT = "CliqueStartupTypeInOrder", "CliqueStartupTypeExplicit"


def ordered(full, **after):
    manifest = ten_pods(full, cliqueStartupType=EXPLICIT if after else IN_ORDER)
    for each in manifest["spec"]["template"]["cliques"]:
        each["spec"]["startsAfter"] = list(after.get(each["name"], ""))
    return manifest


def rounds(rig):
    """Which cliques can start, each time that those before them have become ready."""
    rig.schedule()
    assert len(rig.released()) == len(rig.pods()), "the order must not hold a gate"
    while free := [pod for pod in rig.pods() if not is_barred(pod) and not is_ready(pod)]:
        yield {name[4:-2] for name in hostnames(free)}
        for pod in free:
            rig.set_pod(pod, ready=True)
        rig.settle()


B, C = {"x-0-b", "x-1-b"}, {"x-0-c", "x-1-c"}
APART = [{"a", "x-1-b"}, {"x-0-b", "x-1-c"}, {"x-0-c"}]
SCENARIOS = {
    "SO1": (ordered(True), [{"a"}, B, C]),
    "SO2": (ordered(False), APART),
    "SO3": (ordered(True, c="a", b="c"), [{"a"}, C, B]),
    "SO4": (ordered(False, b="a", c="b"), APART),
    "through another gang": (ordered(False, a="b", c="a"), [B, {"a", "x-1-c"}, {"x-0-c"}]),
}


@both_paths
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_order(rig, scenario):
    manifest, expected = SCENARIOS[scenario]
    rig.put(manifest)
    assert list(rounds(rig)) == expected
    assert rig.condition("Ready")["status"] == "True"


@both_paths
def test_a_base_replica_waits_for_all_the_base_replicas_of_a_clique(rig):
    rig.put(ordered(True))
    rig.converge(lambda pod: pod["spec"]["hostname"] != "s-0-x-1-b-0")
    assert set(map(is_barred, rig.pods("s-0-x-0-c"))) == {True}
    assert "of c start once the clique b has" in rig.status("PodCliqueSet", "s")["message"]


@both_paths
def test_a_leader_can_start_after_17_workers_in_a_blocking_domain_of_18(direct_launch):
    rig, pod = Rig(nodes=18, direct_launch=direct_launch), pod_spec(4, ["rack"])
    rig.put(compute_domain("rack", 18))
    members = clique("workers", 17, pod=pod), clique("leader", pod=pod)
    rig.put(clique_set("s", *members, cliqueStartupType=IN_ORDER))
    assert list(rounds(rig)) == [{"workers", "workers-"}, {"leader"}]
    assert ["initContainers" in each["spec"] for each in rig.pods()].count(True) == 1


@both_paths
def test_an_idle_clique_passes_its_order_on(rig):
    rig.put(clique_set("s", clique("a"), clique("b", 0), clique("c"), cliqueStartupType=IN_ORDER))
    assert list(rounds(rig)) == [{"a"}, {"c"}]


@both_paths
def test_after_the_start_any_replica_of_a_group_lets_a_replacement_go(rig):
    rig.put(ordered(False, a="b"))
    rig.converge()
    rig.set_pod(rig.pod("s-0-x-0-b-0"), ready=False)
    rig.lose("s-0-a-0")
    assert not is_barred(rig.pod("s-0-a-0"))
    rig.set_pod(rig.pod("s-0-x-1-b-0"), ready=False)
    rig.lose("s-0-a-1")
    assert is_barred(rig.pod("s-0-a-1"))


@both_paths
def test_starts_after_without_explicit_is_said_to_have_no_effect(rig):
    rig.put(clique_set("s", clique("a"), clique("b", spec={"startsAfter": ["a"]})))
    assert list(rounds(rig)) == [{"a", "b"}]
    assert "startsAfter has no effect" in rig.condition("Accepted")["message"]


@both_paths
def test_the_barrier_costs_no_resources_and_has_its_image_from_the_settings(direct_launch):
    rig, pod = Rig(barrier_image="mirror/shell:1", direct_launch=direct_launch), pod_spec(4)
    pod["containers"][0]["resources"]["limits"]["cpu"] = "2"
    rig.put(clique_set("s", clique("a", pod=pod), clique("b", pod=pod), cliqueStartupType=IN_ORDER))
    rig.settle()
    (barrier,) = rig.pod("s-0-b-0")["spec"]["initContainers"]
    assert (barrier["image"], barrier["resources"]) == ("mirror/shell:1", {"limits": {"cpu": "2"}})
    first, second = (each.occupant.requests for each in rig.cache.pods)
    assert first == second


@pytest.mark.parametrize("ending", ["released", "deleted"])
def test_the_barriers_command_really_runs(tmp_path, ending):
    spec = with_barrier(pod_spec(), "any", names.BARRIER, names.RELEASED)
    (container,), (volume,) = spec["initContainers"], spec["volumes"]
    file = tmp_path / volume["downwardAPI"]["items"][0]["path"]
    mount = container["volumeMounts"][0]["mountPath"]
    shell, *arguments = (part.replace(mount, str(tmp_path)) for part in container["command"])
    file.write_text("false")
    with subprocess.Popen([shell, "-x", *arguments], stderr=subprocess.PIPE, text=True) as process:
        # The shell's trace shows that it has read the file, and gone on waiting.
        assert any("sleep" in line for line in process.stderr)
        if ending == "released":
            file.write_text("true")
        else:
            process.send_signal(signal.SIGTERM)
        assert process.wait(30) == (0 if ending == "released" else 143)
