"""`gangop convert` on a DisaggregatedSet."""

import pytest

from tests.builders import is_barred
from tests.commands import convert
from tests.manifests.workloads import (
    LWS,
    NEW_NAMES,
    disaggregated,
    exactly,
    lws,
    other,
    resolved,
    role,
    selected,
    started,
    variables,
    warnings,
)
from tests.rig import Rig

OWN = "disaggregatedset.x-k8s.io/"


def test_each_group_of_each_role_has_its_own_leader_and_ranks():
    bodies, _ = convert(disaggregated(role("p", 2, 3), role("d", size=1), slices=2))
    rig = started(bodies[0])
    assert len(rig.pods()) == 14
    seen = variables(rig.pod("s-1-p-1-p-worker-1"))
    assert (seen["LWS_WORKER_INDEX"], seen["LWS_GROUP_SIZE"]) == ("2", "3")
    address = seen["LWS_LEADER_ADDRESS"]
    assert resolved(rig, bodies, address) == ["s-1-p-1-p-leader-0"]
    assert resolved(rig, bodies, address.replace(".", "-2.", 1)) == ["s-1-p-1-p-worker-1"]
    alone = variables(rig.pod("s-1-d-0-d-leader-0"))["LWS_LEADER_ADDRESS"]
    assert resolved(rig, bodies, alone) == ["s-1-d-0-d-leader-0"]
    before = {pod["metadata"]["uid"] for pod in rig.pods()}
    rig.lose("s-1-p-1-p-worker-1")
    rig.converge()
    new = [pod["spec"]["hostname"] for pod in rig.pods() if pod["metadata"]["uid"] not in before]
    assert sorted(new) == ["s-1-p-1-p-leader-0", "s-1-p-1-p-worker-0", "s-1-p-1-p-worker-1"]


@pytest.mark.parametrize(
    "beside", [[], [lws() | {"metadata": {"name": "t"}}]], ids=["alone", "lws"]
)
def test_selectors_pick_the_same_pods(beside):
    leaders = {f"{OWN}role": "p", f"{LWS}worker-index": "0"}
    selectors = [
        (leaders | {f"{OWN}slice": "1"}, ["s-1-p-0-p-leader-0", "s-1-p-1-p-leader-0"]),
        (leaders | {f"{LWS}group-index": "1"}, ["s-0-p-1-p-leader-0", "s-1-p-1-p-leader-0"]),
        ({"app": "s-1-d"}, ["s-1-d-0-d-leader-0"]),
    ]
    source = disaggregated(role("p", 2), role("d", size=1), slices=2)
    services = [other("Service", spec={"selector": each}) for each, _ in selectors]
    body, *services = exactly(source, *services, *beside)[:4]
    rig = started(body)
    assert [selected(rig, s["spec"]["selector"]) for s in services] == [e for _, e in selectors]
    worker = other("Service", spec={"selector": leaders | {f"{LWS}worker-index": "1"}})
    assert "stays only on leaders" in warnings(source, worker, *beside)


def test_workers_wait_only_for_their_own_roles_leader():
    rig = Rig(nodes=2)
    rig.put(*exactly(disaggregated(role("p", startupPolicy="LeaderReady"), role("d"))))
    rig.schedule()
    assert [p["spec"]["hostname"] for p in rig.pods() if is_barred(p)] == ["s-0-p-0-p-worker-0"]


@pytest.mark.parametrize(
    ("given", "down", "surge"),
    [(None, 0, 1), ({}, 1, 0), ({"maxUnavailable": "10%"}, 0, 1), ({"maxSurge": "50%"}, 1, "50%")],
)
def test_the_roles_roll_together_within_their_budget(given, down, surge):
    strategy = {"rollingUpdateConfiguration": given}
    (body,) = exactly(disaggregated(*(role(name, 2, rolloutStrategy=strategy) for name in "pd")))
    expected = {"type": "Coherent", "maxUnavailable": down, "maxSurge": surge}
    assert body["spec"]["updateStrategy"] == expected


def test_an_external_scaler_gets_the_roles_group():
    target = {"apiVersion": f"{OWN}v1", "kind": "DisaggregatedSetRoleScaler", "name": "s-p"}
    scaler = other("HorizontalPodAutoscaler", spec={"scaleTargetRef": target, "maxReplicas": 3})
    bodies, _ = convert(
        disaggregated(role("p", 5, scaling={"mode": "External"}), role("d")), scaler
    )
    rig, target = started(bodies[0]), bodies[1]["spec"]["scaleTargetRef"]
    assert len(rig.pods("s-0-p")) == 2
    rig.scale(target["kind"], target["name"], 3)
    rig.converge()
    address = variables(rig.pod("s-0-p-2-p-worker-0"))["LWS_LEADER_ADDRESS"]
    assert resolved(rig, bodies, address) == ["s-0-p-2-p-leader-0"]


def test_placement_nests():
    marks = {"annotations": {f"{LWS}exclusive-topology": "a.io/rack"}}
    policy = {"type": "ExclusiveSlice", "topology": "a.io/block"}
    source = disaggregated(role("p", metadata=marks), role("d"), placementPolicy=policy)
    (binding, body), _ = convert(source, flags=NEW_NAMES)
    keys = {each["domain"]: each["key"] for each in binding["spec"]["levels"]}
    template = body["spec"]["template"]
    holders = template, template["podCliqueScalingGroups"][0]
    spread = [keys[each["topologyConstraint"]["spread"]["required"]] for each in holders]
    assert spread == list(keys.values()) == ["a.io/block", "a.io/rack"]


SURGING = {"rollingUpdateConfiguration": {"maxSurge": 3}}
APART = {"type": "ExclusiveTopology", "topology": "topology.kubernetes.io/zone"}


@pytest.mark.parametrize(
    ("source", "named"),
    [
        (disaggregated(role("p"), role("d", rolloutStrategy=SURGING)), "has one budget"),
        (disaggregated(role("p"), role("d"), placementPolicy=APART), "spec.placementPolicy: "),
        (disaggregated(role("p", metadata={"labels": {"a": "b"}}), role("d")), "labels.a: "),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_carry_over_is_named(source, named):
    assert named in warnings(source)
