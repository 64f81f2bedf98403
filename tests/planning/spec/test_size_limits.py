"""A spec that would take long to read is refused before it is read."""

import pytest

from gangop.planning.rollout import history
from gangop.planning.spec.parsed_spec import read_spec
from tests.builders import clique, clique_set, pod_spec


def nested(depth):
    value = []
    for _ in range(depth):
        value = [{"ports": value}]
    return value


def problems(*cliques):
    return [each.message for each in read_spec(clique_set("s", *cliques)["spec"])[1]]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"ports": nested(100)}, "nested over 32 levels"),
        ({"ports": nested(5000)}, "nested over 32 levels"),
        ({"ports": [0] * 200_000}, "over 100,000 values"),
        ({"containers": [{}] * 300}, "podSpec.containers has over 256 entries"),
        ({"initContainers": [{}] * 300}, "podSpec.initContainers has over 256 entries"),
        ({"containers": [{"env": [1] * 50_000}]}, "containers[0].env[0] must be an object"),
    ],
)
def test_an_outsize_pod_spec_gives_one_problem(fields, words):
    member = clique("a", pod=pod_spec(**fields))
    (message,) = problems(member)
    assert words in message
    assert history.read("s-1", {"cliques": [member]}) == {}


def test_the_most_cliques_with_large_pods_are_accepted():
    pod = pod_spec()
    source = {"secretKeyRef": {"name": "s", "key": "k"}}
    pod["containers"][0]["env"] = [{"name": f"V{k}", "valueFrom": source} for k in range(250)]
    assert not problems(*(clique(f"c{k}", pod=pod) for k in range(64)))
