import pytest

from gangop.api.podcliqueset import CliqueTemplate
from gangop.planning.spec.revisions import revision
from tests.builders import clique, clique_set, pod_spec, uids

ON_DELETE = {"updateStrategy": {"type": "OnDelete"}}


def digest(priority=None, **fields):
    return revision(CliqueTemplate.model_validate(clique("a", pod=pod_spec(**fields))), priority)


def container(**fields):
    return {"containers": [{"name": "main", "image": "x", **fields}]}


VOLUMES = [{"name": "a", "emptyDir": {}}, {"name": "b", "emptyDir": {}}]
ENV = [{"name": "A", "value": "1"}, {"name": "B", "value": "$(A)"}]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"volumes": VOLUMES}, {"volumes": VOLUMES[::-1]}),
        ({}, {"restartPolicy": "Always", "tolerations": [], "affinity": {}, "volumes": None}),
        ({"priority": "high"}, {"priorityClassName": "high"}),
        (
            container(resources={"limits": {"cpu": 1, "memory": "1Gi"}}),
            container(resources={"limits": {"cpu": "1000m", "memory": "1024Mi"}}),
        ),
    ],
)
def test_equivalent_templates_have_one_revision(first, second):
    assert digest(**first) == digest(**second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (container(env=ENV), container(env=ENV[::-1])),
        (container(args=["a", "b"]), container(args=["b", "a"])),
        ({"volumes": VOLUMES[:1]}, {"volumes": [{"name": "a"}]}),
        ({}, {"priority": "high"}),
    ],
)
def test_a_real_change_moves_the_revision(first, second):
    assert digest(**first) != digest(**second)


def with_image(image, **fields):
    return clique_set("s", clique("a", 2, pod=container(image=image)), **fields)


def images(rig):
    return sorted(pod["spec"]["containers"][0]["image"] for pod in rig.pods())


def test_a_change_replaces_pods_when_none_of_them_is_ready(rig):
    rig.put(with_image("mistyped"))
    rig.schedule()
    rig.put(with_image("new"))
    rig.settle()
    rig.reap()
    assert images(rig) == ["new", "new"]


def test_on_delete_gives_the_change_to_replacements_only(rig):
    rig.put(with_image("old"))
    rig.run()
    rig.put(with_image("new", spec=ON_DELETE))
    rig.set_pod(rig.pod("s-0-a-0"), terminating=True)
    rig.run()
    assert images(rig) == ["new", "old"]
    assert rig.status("PodClique", "s-0-a")["updatedReplicas"] == 1


def test_no_pod_is_given_up_for_a_template_that_fails_its_dry_run(rig):
    rig.put(with_image("old"))
    rig.schedule()
    before = uids(rig.pods())
    rig.admit = lambda pod: 'unknown field "spec.imagee".'
    rig.put(with_image("new"))
    rig.settle()
    assert uids(rig.pods()) == before
    assert "spec.imagee" in rig.status("PodCliqueSet", "s")["message"]
