"""How many pods the devices of a node serve, for each thing that a slice or a claim can say."""

import pytest

from gangop.kube import resources
from gangop.placement import device_fit
from gangop.placement.cel import selecting
from gangop.placement.device_needs import device_needs
from gangop.placement.needs import PodRequests
from tests import dra
from tests.builders import clique, clique_set, device_class, pin, plain_pod, pod_spec
from tests.dra import OWN, claim_spec, device, distinct, matching, resource_slice, wanted
from tests.placement.selector_cases import NESTED
from tests.rig import Rig

NODE, PODS = "rack-node-0", 9
H100, A100 = (f"{OWN}.model.lowerAscii() == '{model}'" for model in ("h100", "a100"))
MIXED = [
    device(f"d{k}", model=model, numa=numa)
    for k, (model, numa) in enumerate(
        zip(["H100"] * 3 + ["A100"] * 3, [0, 1, 1, 0, 0, 2], strict=True)
    )
]
TAINTED = [
    device("a", fields=dra.tainted()),
    device("b", fields=dra.tainted("NoExecute")),
    device("c"),
]
TAINTED.append(device("d", fields=dra.tainted("None")))
BROKEN = {"key": "broken", "operator": "Exists"}
PARTITIONS = [
    device(name, size=size, fields=dra.partition("gpu", f"{size}Gi"))
    for name, size in (("half-0", 40), ("whole", 80), ("half-1", 40), ("quarter", 20))
]
COUNTERS = {"sharedCounters": dra.counters("name", "gpu", "80Gi")}


def shared(**policy):
    return [device("d", fields=dra.shareable("80Gi", **policy))]


def equipped(devices, nodes=1, **fields):
    rig = Rig(nodes=nodes)
    rig.put(device_class())
    for index in range(nodes if devices else 0):
        rig.put(resource_slice(f"s{index}", f"rack-node-{index}", devices, **fields))
    return rig


def served(rig, spec, name="s", pods=PODS, minimum=1):
    rig.put(dra.template(name, spec))
    rig.put(clique_set(name, clique("a", pods, minimum, pod=pod_spec(claims=[name]))))
    rig.schedule()
    assert all(map(pin, rig.released(f"{name}-")))
    return len(rig.released(f"{name}-"))


def message(rig, name="s"):
    return rig.status("PodGang", f"{name}-0")["message"]


def allocate(rig, name, *results, **allocation):
    results = [{"driver": dra.DRIVER, "pool": "s0"} | each for each in results]
    status = {"allocation": {"devices": {"results": results}, **allocation}}
    rig.put({"kind": "ResourceClaim", "metadata": {"name": name}, "status": status})


RANGE = {"default": "10Gi", "validRange": {"min": "10Gi", "step": "10Gi", "max": "40Gi"}}
VALUES = {"default": "20Gi", "validValues": ["20Gi", "40Gi"]}
CASES = {
    "string functions": (MIXED, claim_spec(wanted(H100)), 3),
    "taints": (TAINTED, claim_spec(wanted()), 2),
    "a toleration": (TAINTED, claim_spec(wanted(tolerations=[BROKEN])), 4),
    "one effect": (TAINTED, claim_spec(wanted(tolerations=[BROKEN | {"effect": "NoExecute"}])), 3),
    "capacity": (shared(), claim_spec(wanted(memory="25Gi")), 3),
    "all the capacity": (shared(), claim_spec(wanted()), 1),
    "the default": (shared(**VALUES), claim_spec(wanted()), 4),
    "a valid value": (shared(**VALUES), claim_spec(wanted(memory="21Gi")), 2),
    "a step": (shared(**RANGE), claim_spec(wanted(memory="11Gi")), 4),
    "the least": (shared(**RANGE), claim_spec(wanted(memory="1Gi")), 8),
    "one device twice": (shared(), claim_spec(wanted(memory="20Gi", count=2)), 2),
    "no capacities": (
        [device("d", fields={"allowMultipleAllocations": True})],
        claim_spec(wanted()),
        PODS,
    ),
    "alternatives": (MIXED, claim_spec([wanted(H100, count=2), wanted(A100)]), 4),
    "the first alternative wins": (MIXED, claim_spec([wanted(count=4), wanted()]), 3),
    "a match": (MIXED, claim_spec(wanted(count=2), constraints=[matching("numa")]), 2),
    "a match of two requests": (
        MIXED,
        claim_spec(wanted(H100), wanted(A100), constraints=[matching("numa")]),
        1,
    ),
    "a match of one alternative": (
        MIXED,
        claim_spec(
            wanted(H100),
            [wanted(A100), wanted(A100)],
            constraints=[matching("numa", "r0", "r1/a0")],
        ),
        3,
    ),
    "distinct": (MIXED, claim_spec(wanted(count=3), constraints=[distinct("numa")]), 1),
    "backtracking": (MIXED, claim_spec(wanted(count=3), wanted(H100, count=3)), 1),
    "no regard for later pods": (MIXED, claim_spec(wanted(), wanted(H100)), 2),
    "all": (MIXED, claim_spec(wanted(H100, allocationMode="All")), 1),
    "admin access": (MIXED, claim_spec(wanted(count=6, adminAccess=True)), PODS),
}


@pytest.mark.parametrize(("devices", "spec", "expected"), CASES.values(), ids=CASES)
def test_pods_get_the_devices_that_the_scheduler_would_give(devices, spec, expected):
    assert served(equipped(devices), spec) == expected


DENIALS = {
    "have a taint": (TAINTED, claim_spec(wanted(allocationMode="All"))),
    "cannot give the capacity": (shared(**RANGE), claim_spec(wanted(memory="41Gi"))),
    "the capacity that it requests": (MIXED, claim_spec(wanted(memory="1"))),
    f"constraints on {dra.DRIVER}/numa": (
        MIXED,
        claim_spec(wanted(count=4), constraints=[matching("numa")]),
    ),
    "without enough such devices": (MIXED, claim_spec(wanted("false", allocationMode="All"))),
    "more than the 32": ([device(f"d{k}") for k in range(40)], claim_spec(wanted(count=33))),
    "without the DeviceClass other": (
        MIXED,
        claim_spec([wanted(), wanted(deviceClassName="other")]),
    ),
    "fails (no such key: size)": (MIXED, claim_spec(wanted(f"{OWN}.size > 1"))),
    "is too costly to evaluate": (MIXED, claim_spec(wanted(NESTED))),
}


@pytest.mark.parametrize("words", DENIALS)
def test_a_denial_names_its_cause(words):
    devices, spec = DENIALS[words]
    rig = equipped(devices)
    assert not served(rig, spec)
    assert words in message(rig)


@pytest.mark.parametrize("apart", [False, True], ids=["in one slice", "counters apart"])
@pytest.mark.parametrize(("selector", "expected"), [(None, 2), (f"{OWN}.size != 40", 1)])
def test_partitions_draw_on_shared_counters(apart, selector, expected):
    rig = equipped(PARTITIONS, of=2) if apart else equipped(PARTITIONS, **COUNTERS)
    if apart:
        rig.put(resource_slice("counters", NODE, [], pool="s0", of=2, **COUNTERS))
    assert served(rig, claim_spec(wanted(selector))) == expected


def test_counters_count_once_for_all_the_nodes_of_a_pool():
    rig = equipped([], nodes=2)
    rig.put(resource_slice("counters", None, [], pool="p", of=3, allNodes=True, **COUNTERS))
    for index in range(2):
        whole = device(f"d{index}", fields=dra.partition("gpu", "80Gi"))
        rig.put(resource_slice(f"s{index}", f"rack-node-{index}", [whole], pool="p", of=3))
    assert served(rig, claim_spec(wanted())) == 1


def test_what_claims_have_is_subtracted():
    rig = equipped(PARTITIONS, **COUNTERS)
    allocate(rig, "c", {"device": "quarter"})
    assert served(rig, claim_spec(wanted())) == 1
    rig = equipped(shared())
    allocate(rig, "c", {"device": "d", "shareID": "x", "consumedCapacity": {"memory": "50Gi"}})
    allocate(rig, "watcher", {"device": "d", "adminAccess": True})
    assert served(rig, claim_spec(wanted(memory="10Gi"))) == 3
    rig = equipped(MIXED)
    allocate(rig, "c", {"device": "d0"})
    assert not served(rig, claim_spec(wanted(H100, allocationMode="All")))
    assert served(rig, claim_spec(wanted(allocationMode="All", adminAccess=True)), "t") == PODS


@pytest.mark.parametrize("served_as", resources.DEVICE_TAINT_RULES, ids=lambda r: r.api_version)
@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        (None, 6),
        ({}, 0),
        ({"driver": "other"}, 6),
        ({"pool": "s0", "device": "d1"}, 5),
        ({"deviceClassName": dra.DRIVER, "selectors": [{"cel": {"expression": H100}}]}, 3),
    ],
)
def test_a_rule_taints_devices_for_as_long_as_it_exists(served_as, selector, expected):
    rig, kind = equipped(MIXED), f"DeviceTaintRule.{served_as.api_version}"
    rig.put(dra.taint_rule("r", selector), kind)
    assert served(rig, claim_spec(wanted())) == expected
    rig.remove(kind, "r")
    rig.schedule()
    assert len(rig.released()) == 6


def test_only_a_complete_newest_generation_of_a_pool_counts():
    rig = equipped(MIXED)
    rig.put(resource_slice("new-0", NODE, MIXED[:1], pool="s0", generation=2, of=2))
    assert not served(rig, claim_spec(wanted()))
    assert "pool is incomplete" in message(rig)
    rig.put(resource_slice("new-1", NODE, MIXED[:2], pool="s0", generation=2, of=2))
    rig.schedule()
    assert "pool is invalid" in message(rig)
    rig.put(resource_slice("new-1", NODE, MIXED[1:2], pool="s0", generation=2, of=2))
    rig.schedule()
    assert len(rig.released()) == 2


def test_a_selector_that_fails_rules_out_only_the_nodes_that_reach_the_device():
    rig = equipped(MIXED, nodes=3)
    rig.put(resource_slice("bare", NODE, [device("d")]))
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["rack-node-1"]}]}
    rig.put(resource_slice("far", None, [device("d")], nodeSelector={"nodeSelectorTerms": [term]}))
    assert served(rig, claim_spec(wanted(H100))) == 3
    assert set(map(pin, rig.released())) == {"rack-node-2"}


def test_pods_of_one_gang_fit_whichever_clique_comes_first():
    rig = equipped(MIXED[2:4])
    rig.put(dra.template("any", claim_spec(wanted())))
    rig.put(dra.template("best", claim_spec(wanted(H100))))
    rig.put(clique_set("s", *(clique(n, pod=pod_spec(claims=[n])) for n in ("any", "best"))))
    rig.schedule()
    assert len(rig.released()) == 2


def test_a_pod_that_waits_for_devices_keeps_those_that_are_free_already():
    rig = equipped(MIXED)
    allocate(rig, "leaving", {"device": "d0"})
    rig.put(dra.template("three", claim_spec(wanted(H100, count=3))))
    rig.put(plain_pod("waiting", claims=["three"], nodeName=NODE))
    assert not served(rig, claim_spec(wanted(H100)))


def test_a_field_of_a_later_kubernetes_pins_loosely():
    rig = equipped(MIXED)
    rig.put(
        dra.template("s", claim_spec(wanted(derivedAttributes=[]), constraints=[matching("x")]))
    )
    rig.put(clique_set("s", clique("a", pod=pod_spec(claims=["s"]))))
    rig.schedule()
    assert [pin(pod) for pod in rig.released()] == [None]


@pytest.fixture
def steps(monkeypatch):
    """The steps of each evaluation that is not answered from memory."""
    found, run = [], selecting._run
    selecting._program.cache_clear()

    def counted(*arguments):
        verdict = run(*arguments)
        found.append(verdict.steps)
        return verdict

    monkeypatch.setattr(selecting, "_run", counted)
    return found


def numbered(rig, nodes):
    for node in range(nodes):
        devices = [device(f"d{k}", serial=8 * node + k, model="H100") for k in range(8)]
        rig.put(resource_slice(f"s{node}", f"rack-node-{node}", devices))


def test_devices_that_are_alike_to_a_selector_are_evaluated_once(steps):
    rig = equipped([], nodes=20)
    numbered(rig, 20)
    assert served(rig, claim_spec(wanted(H100))) == PODS
    assert len(steps) == 2


def test_costly_selectors_cost_little_in_all_and_hurt_no_one_else(steps):
    rig = equipped([], nodes=20)
    numbered(rig, 20)
    heavy = [
        wanted(f"lists.range(1500).all(x, x + {k} != -1) && {OWN}.serial < 0") for k in range(8)
    ]
    rig.put(dra.template("heavy", claim_spec(*[heavy] * 4)))
    rig.put(plain_pod("stranger", claims=["heavy"], nodeName=NODE))
    assert not served(rig, claim_spec(*[heavy] * 4), "bad")
    assert "too costly" in message(rig, "bad")
    assert served(rig, claim_spec(wanted(count=8)), pods=19, minimum=19) == 19
    assert sum(steps) < 10 * selecting.MOST_STEPS


def capacity(rig, spec, checkpoint):
    cluster = rig.operator.admission.tracker.cluster
    cluster.catalog.checkpoint = checkpoint
    requests = PodRequests(devices=device_needs(spec)[0])
    return device_fit.capacity(requests, cluster.nodes[NODE], cluster.catalog, 110)


def test_pairs_in_a_claim_of_ones_own_are_worked_out_exactly():
    gpus = [device(f"g{k}", gpu=True, root=k) for k in range(8)]
    nics = [device(f"n{k}", gpu=False, root=7 - k) for k in range(8)]
    pairs = [matching("root", f"r{k}", f"r{k + 1}") for k in range(0, 16, 2)]
    spec = claim_spec(*[wanted(f"{OWN}.gpu"), wanted(f"!{OWN}.gpu")] * 8, constraints=pairs)
    assert served(equipped(gpus + nics), spec) == 1
    rig = equipped([*gpus, *nics[1:], device("astray", gpu=False, root=9)])
    assert not served(rig, spec)
    assert "constraints on" in message(rig)


def test_backtracking_is_bounded_and_can_be_interrupted():
    rig, calls = equipped([device(f"d{k}", numa=k % 15) for k in range(120)]), []
    spec = claim_spec(wanted(count=16), constraints=[distinct("numa")])
    assert capacity(rig, spec, lambda: calls.append(None)) == 0
    assert len(calls) < 15_000

    def interrupt():
        raise KeyboardInterrupt

    for each in (spec, claim_spec(wanted(f"{OWN}.numa == 0"))):
        with pytest.raises(KeyboardInterrupt):
            capacity(rig, each, interrupt)
    assert capacity(rig, each, lambda: None) == 8
    assert not served(rig, spec)
    assert "too costly to work out" in message(rig)


def test_a_copy_of_the_cluster_keeps_its_devices_whatever_happens_later():
    rig = equipped(MIXED)
    allocate(rig, "c", {"device": "d0"})
    cluster = rig.operator.admission.tracker.cluster
    requests = PodRequests(devices=device_needs(claim_spec(wanted(H100)))[0])
    copied = cluster.copy()
    rig.remove("ResourceClaim", "c")
    rig.put(resource_slice("s0", NODE, MIXED[:1]))
    counts = (device_fit.capacity(requests, c.nodes[NODE], c.catalog, 9) for c in (cluster, copied))
    assert list(counts) == [1, 2]
