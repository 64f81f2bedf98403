"""Small random sets, with a theme for each family of features."""

from tests.builders import clique, clique_set, group, packed, strategy, versioned
from tests.simulator.api import copy
from tests.simulator.fabric import DRIVER
from tests.simulator.policies import FOREIGN_GATE

SCHEDULING_TIMEOUT = 30
_PROBED = {}  # No budget either, but its pods get a readinessProbe, so gangop may surge.
_STRATEGIES = (
    {},
    _PROBED,
    strategy(maxSurge=1),
    strategy(maxUnavailable=2),
    strategy(type="Coherent", maxUnavailable=1),
    strategy(type="OnDelete"),
)
_RECOVERIES = (
    {},
    {},
    {},
    {"recovery": {"onMemberLoss": "RestartGang"}},
    {"terminationDelay": "20s"},
    {"recovery": {"forceDeleteAfter": "10s", "terminationWait": "10s"}},
)


def _set(rng, name, *cliques, spec=None, **fields):
    fields = {"schedulingTimeout": f"{SCHEDULING_TIMEOUT}s"} | rng.choice(_RECOVERIES) | fields
    update = rng.choice(_STRATEGIES)
    # A copy, as edits to the set must not reach the tables above, and so the next schedule.
    body = copy(clique_set(name, *cliques, spec=update | (spec or {}), **fields))
    for each in body["spec"]["template"]["cliques"] if update is _PROBED else ():
        each["spec"]["podSpec"]["containers"][0]["readinessProbe"] = {"tcpSocket": {"port": 80}}
    return body


def may_surge(spec):
    container = spec["template"]["cliques"][0]["spec"]["podSpec"]["containers"][0]
    return bool(spec.get("updateStrategy", {}).get("maxSurge")) or "readinessProbe" in container


def _shape(rng, pod, **fields):
    """A standalone clique, which may have surplus, and often a group with a scaled gang."""
    size, minimum = rng.choice([(1, 1), (2, 1), (2, 2), (2, 2)])
    cliques = [clique("a", size, minimum, pod=pod, **fields)]
    if rng.random() < 0.5:
        return cliques, []
    return [*cliques, clique("b", 1, pod=pod, **fields)], [group("g", ["b"], 2, 1)]


def serving(rng, name):
    gates = {"schedulingGates": [{"name": FOREIGN_GATE}]} if rng.random() < 0.1 else {}
    cliques, groups = _shape(rng, versioned(1, gpus=rng.choice([1, 2, 2]), **gates))
    fields = rng.choice(
        [
            {},
            {},
            {"cliqueStartupType": "CliqueStartupTypeInOrder"},
            {"startupTimeout": "40s"},
            {"spec": {"disruptionBudget": {"onDrain": "MoveGang"}}},
            {"spec": {"admission": "Optimistic"}},
            packed(preferred="nvlink"),
        ]
    )
    replicas = 1 if groups else rng.choice([1, 2, 3])
    return _set(rng, name, *cliques, groups=groups, replicas=replicas, **fields)


def fleet(rng, name):
    """Replicas that nothing ties together, and so can be planned a few at a time."""
    cliques, groups = _shape(rng, versioned(1, gpus=rng.choice([1, 1, 2])))
    fields = rng.choice([{}, {}, {"cliqueStartupType": "CliqueStartupTypeInOrder"}])
    replicas = 2 if groups else rng.choice([2, 3])
    return _set(rng, name, *cliques, groups=groups, replicas=replicas, **fields)


def contending(rng, name):
    """Each pod fills a node, and the set `t` outranks the others."""
    cliques, groups = _shape(rng, versioned(1))
    rank = {"priorityClassName": "p10"} if name == "t" else {}
    return _set(rng, name, *cliques, groups=groups, **rank)


def in_domain(rng, name):
    cliques, groups = _shape(rng, versioned(1, claims=[name]))
    return _set(rng, name, *cliques, groups=groups, spec=rng.choice(_STRATEGIES[:2]))


def managed(rng, name):
    mode = {"computeDomainMode": rng.choice(["Blocking", "NonBlocking"])}
    if rng.random() < 0.5:
        members, groups = [clique("b", 2, pod=versioned(1))], [group("g", ["b"], computeDomain={})]
        return _set(rng, name, *members, groups=groups, spec=mode)
    cliques, groups = _shape(rng, versioned(1))
    return _set(rng, name, *cliques, groups=groups, spec=mode, computeDomain={})


def training(rng, name):
    pod = versioned(1, gpus=2, restartPolicy="Never")
    recovery = rng.choice([{}, {"maxRestarts": 1}, {"onMemberLoss": "ReplacePod"}])
    ranks = clique("a", rng.choice([2, 3]), pod=pod)
    return _set(rng, name, ranks, spec={"completion": {}}, recovery=recovery)


def attached(rng, name):
    devices = {"gpu": {"count": 1, "deviceClassName": DRIVER}}
    ranks = clique("a", rng.choice([2, 3]), 2, pod=versioned(1, gpus=0), devices=devices)
    readiness = {"bindTogether": rng.random() < 0.3, "timeout": "1m"}
    return _set(rng, name, ranks, deviceReadiness=readiness)


def sharing(rng, name):
    share = {"fraction": rng.choice([0.3, 0.5, 0.7])}
    size = rng.randint(1, 2)
    fractions = clique("a", size, rng.randint(1, size), pod=versioned(1, gpus=0), gpuShare=share)
    return _set(rng, name, fractions)


def _among_others(rng, name, rank, **fields):
    """Most are a single clique, as the neighbours are what makes these schedules differ."""
    pod = versioned(1, gpus=rng.choice([4, 4, 2]))
    cliques, groups = _shape(rng, pod) if rng.random() < 0.3 else ([clique("a", 2, pod=pod)], [])
    rank = {"priorityClassName": "p10"} if rank or name == "t" else {}
    return _set(rng, name, *cliques, groups=groups, **rank, **fields)


def preempting(rng, name):
    """It comes to a cluster that is full of lower pods."""
    return _among_others(rng, name, rank=True)


def besieged(rng, name):
    """It rolls or restarts while other pods wait for its nodes."""
    restarts = {"recovery": {"onMemberLoss": "RestartGang"}} if rng.random() < 0.3 else {}
    return _among_others(rng, name, rank=False, **restarts)


def overtaken(rng, name):
    """Pods that were queued just before it take the nodes that it was given."""
    return _among_others(rng, name, rank=rng.random() < 0.25)


def overruled(rng, name):
    """It must stay in one rack, while a webhook replaces its pods' affinity."""
    return _among_others(rng, name, rank=rng.random() < 0.25, **packed(required="nvlink"))


ALONE = (serving, serving, fleet, contending, in_domain, managed, training, attached, sharing)
CROWDED = (preempting, preempting, besieged, overtaken, overruled)
THEMES = ALONE + CROWDED


def size_of(manifest):
    """The number of pods, at the template's scale."""
    template = manifest["spec"]["template"]
    groups = template.get("podCliqueScalingGroups", ())
    copies = {name: each["replicas"] for each in groups for name in each["cliqueNames"]}
    pods = sum(
        each["spec"]["replicas"] * copies.get(each["name"], 1) for each in template["cliques"]
    )
    return pods * manifest["spec"]["replicas"]
