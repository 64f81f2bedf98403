"""What `gangop check` says of volumeClaimTemplates."""

import pytest

from gangop.check.world import LOAD, STORAGE, World, key_of
from gangop.sandbox.nodes import rack
from tests.builders import clique, clique_set, pod_spec, quota
from tests.commands import check, fits, in_memory, said
from tests.planning.children.test_volume_claims import stateful
from tests.rule_builders import HOST, claim, storage_class, using, volume

TEMPLATE = "spec.template.cliques[0].volumeClaimTemplates[0]"
OURS = {"gangop.io/podcliqueset": "s"}


@pytest.fixture
def cluster(monkeypatch):
    """Adds objects to a cluster of two nodes, with a volume on the first."""
    api, objects, seen = in_memory(monkeypatch), {}, frozenset({"Node", *LOAD, *STORAGE})

    def add(*bodies):
        for body in bodies:
            own = body["kind"] in ("PersistentVolumeClaim", "ResourceQuota", "PodCliqueSet")
            born = api.create(f"{body['kind'].lower()}s", body, "default" if own else "")
            stored = body | {"metadata": born["metadata"]}
            objects[key_of(body["kind"], stored)] = stored
        return stored

    async def survey(*_):
        return World(objects, seen, seen)

    monkeypatch.setattr("gangop.check.checker.survey", survey)
    local = storage_class("local")
    local["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}
    add(*rack("r", 2), local, volume("v", "local", {HOST: "r-node-0"}))
    return add


def labelled(body, **marks):
    return body | {"metadata": body["metadata"] | {"labels": OURS, **marks}}


def test_claims_to_come_count_in_the_fit(cluster):
    assert fits(check(clique_set("s", stateful("w", 1, of=None)))[1]) == ["Now"]
    assert "short of volumes" in said(check(clique_set("s", stateful(of=None)))[1], "warning")
    assert "StorageClass typo" in said(check(clique_set("s", stateful(of="typo")))[1], "error")


def test_with_no_cluster_the_fit_leaves_them_out():
    code, report = check(*rack("r", 2), clique_set("s", stateful()))
    assert (code, fits(report)) == (0, ["WhenEmpty"])
    assert "its fit leaves those out" in said(report, "note")


def test_a_set_that_exists_is_judged_with_its_volumes(cluster):
    wanted = clique_set("s", stateful("w", 1, of="local", policy={"whenDeleted": "Delete"}))
    owners = [{"uid": cluster(wanted)["metadata"]["uid"], "controller": True}]
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    own = claim("data-s-0-w-0", "local", volumeName="lost")
    cluster(labelled(own, ownerReferences=owners, annotations=bound))
    cluster(volume("lost", "local", {HOST: "gone"}))
    warned = said(check(wanted)[1], "warning")
    assert f"{TEMPLATE}: WaitingForClaims" in warned
    assert "where the cluster has no node" in warned


def test_a_name_that_the_cluster_has_given_away(cluster):
    cluster(claim("data-s-0-w-0", "local"))
    code, report = check(clique_set("s", stateful("w", 1, of="local")))
    assert (code, f"{TEMPLATE}: NameConflict" in said(report, "error")) == (1, True)


def test_names_that_clash_in_the_files():
    wanted, own = clique_set("s", stateful(title="data-x")), claim("data-x-s-0-w-1", "any")
    assert "give to the set x-s" in said(check(clique_set("x-s", stateful()), wanted)[1], "error")
    assert "give it the label" in said(check(own, wanted)[1], "error")
    assert check(labelled(own), wanted)[0] == 0


def test_a_pod_spec_may_name_a_claim_that_is_to_come(cluster):
    member, reader = stateful("w", 1, of="local"), pod_spec(**using("data-s-0-w-0"))
    member["spec"]["podSpec"] |= using("data")
    assert not said(check(clique_set("s", member, clique("r", pod=reader)))[1], "error")


def test_a_quota_on_storage(cluster):
    status = {"hard": {"requests.storage": "1Gi"}, "used": {"requests.storage": "0"}}
    cluster(quota(9) | {"status": status})
    assert "requests.storage" in said(check(clique_set("s", stateful(of="local")))[1], "warning")


def test_a_typo_and_a_volume_that_no_container_mounts():
    member = stateful()
    member["volumeClaimTemplates"][0]["spec"]["storageClass"] = "fast"
    member["spec"]["podSpec"] = pod_spec()
    assert f"{TEMPLATE}.spec.storageClass" in str(check(clique_set("s", member))[1]["findings"])
    del member["volumeClaimTemplates"][0]["spec"]["storageClass"]
    assert "no container's volumeMounts" in said(check(clique_set("s", member))[1], "warning")
