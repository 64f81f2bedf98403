"""Sets for tests of rollouts that go wrong. Version 2 never becomes ready."""

from tests.builders import (
    clique,
    clique_set,
    group,
    is_ready,
    strategy,
    version_of,
    versioned,
)
from tests.rig import Rig

GROUP, CLIQUE, SET = "PodCliqueScalingGroup", "PodClique", "PodCliqueSet"


def good(pod):
    return version_of(pod) != "2"


def ready(rig, prefix=""):
    return "".join(sorted(version_of(p) for p in rig.pods(prefix) if is_ready(p)))


def story(rig):
    return [
        (
            g["metadata"]["name"],
            g["spec"]["attempt"],
            g["status"]["phase"],
            g["status"].get("reason"),
        )
        for g in rig.all("PodGang")
    ], rig.status(SET, "s").get("message")


def grouped(version, replicas=4, minimum=1, pod=None, update=None, router=False, **template):
    members = [clique("w", 2, pod=versioned(version, **(pod or {})))]
    members += [clique("r", 2, 1, pod=versioned("1"))] if router else []
    groups = [group("g", ["w"], replicas, minimum)]
    return clique_set("s", *members, groups=groups, spec=strategy(**(update or {})), **template)


def plain(version, replicas=4, minimum=2, pod=None, update=None, **template):
    member = clique("a", replicas, minimum, pod=versioned(version, **(pod or {})))
    return clique_set("s", member, spec=strategy(**(update or {})), **template)


def up(manifest, nodes=60):
    rig = Rig(nodes=nodes)
    rig.put(manifest)
    rig.converge()
    return rig


def hours(rig, count, starts=good):
    for _ in range(count * 6):
        rig.converge(starts)
        rig.wait(600)
    rig.converge(starts)
