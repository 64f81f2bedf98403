"""Holds the fit of DRA devices against the real scheduler.

The tests have a control plane of their own, as they need feature gates that are alpha in 1.34.
"""

import os
import random

import pytest

from e2e.cluster import until
from e2e.conftest import as_operator, connected, install
from gangop.cli.sandbox import prepare
from gangop.kube import resources
from gangop.sandbox import lifecycle, nodes
from tests import commands, dra
from tests.builders import (
    claim_template,
    clique,
    clique_set,
    device_class,
    gpu_slice,
    is_gated,
    pin,
    plain_pod,
    pod_spec,
    uids,
)
from tests.dra import OWN, claim_spec, device, distinct, matching, resource_slice, wanted
from tests.placement import selector_cases

pytestmark = pytest.mark.skipif(
    "GANGOP_E2E_KUBECONFIG" in os.environ, reason="Another cluster lacks the feature gates"
)

GATES = "DRADeviceTaints", "DRAConsumableCapacity", "DRAPartitionableDevices", "DRAExtendedResource"
SEED = int(os.environ.get("GANGOP_E2E_SEED", 0))
PODS_PER_NODE = 4
PODS = 2 * PODS_PER_NODE + 1
EXTENDED = "example.com/gpu"
H100, A100 = (f"{OWN}.model.lowerAscii().split('-')[0] == '{model}'" for model in ("h100", "a100"))


@pytest.fixture(scope="module")
def kubeconfig(tmp_path_factory):
    gates = ",".join(f"{gate}=true" for gate in GATES)
    options = prepare(racks=0, start_seconds=0, feature_gates=gates)
    with lifecycle.temporary(tmp_path_factory.mktemp("cluster") / "sandbox", options) as layout:
        yield layout.kubeconfig


@pytest.fixture(scope="module")
def operator_kubeconfig(kubeconfig, tmp_path_factory):
    install(kubeconfig)
    return as_operator(kubeconfig, tmp_path_factory.mktemp("operator"))


@pytest.fixture(scope="module")
def client(loop, kubeconfig):
    with connected(loop, kubeconfig) as opened:
        yield opened


def allow_admin_access(cluster):
    labels = {"resource.kubernetes.io/admin-access": "true"}
    cluster.patch("Namespace", cluster.namespace, {"metadata": {"labels": labels}})


def verdicts(cluster, names):
    """By plain pod, whether the scheduler bound it. None if it failed with an error."""

    def settled():
        found = {
            pod["metadata"]["name"]: None
            if c.get("reason") == "SchedulerError"
            else c["status"] == "True"
            for pod in cluster.list("Pod")
            for c in pod["status"].get("conditions", ())
            if c["type"] == "PodScheduled"
        }
        return found.keys() >= set(names) and {name: found[name] for name in names}

    return until(settled, "the scheduler's verdicts")


def gpus(rng, extra=lambda: None):
    return [
        device(
            f"d{k}",
            model=rng.choice(["H100-SXM", "A100-PCIE"]),
            numa=rng.randrange(2),
            index=k,
            fields=extra(),
        )
        for k in range(rng.randint(3, 6))
    ]


def random_devices(rng, kind):
    """The fields of a slice."""
    match kind:
        case "tainted":
            taints = [None, dra.tainted(), dra.tainted("NoExecute"), dra.tainted(key="other")]
            return {"devices": gpus(rng, lambda: rng.choice(taints))}
        case "partitioned":
            parts = gpus(rng, lambda: dra.partition("gpu", f"{rng.choice([10, 20, 40, 80])}Gi"))
            return {"devices": parts, "sharedCounters": dra.counters("name", "gpu", "80Gi")}
        case "shared":
            policies = [
                {},
                {"default": "40Gi", "validValues": ["20Gi", "40Gi"]},
                {"default": "30Gi", "validRange": {"min": "20Gi", "step": "10Gi", "max": "40Gi"}},
            ]
            # Kubernetes 1.34 checks the capacity of a slice's first device, whichever it takes.
            return {"devices": [device("d0", fields=dra.shareable("80Gi", **rng.choice(policies)))]}
    return {"devices": gpus(rng)}


def random_claims(rng):
    """For each case, the kind of its devices and the spec of its claim."""
    broken = {"key": "broken", "operator": "Exists"} | rng.choice([{}, {"effect": "NoSchedule"}])
    return {
        "strings": ("plain", claim_spec(wanted(H100))),
        "failing": ("plain", claim_spec(wanted(f"{OWN}.nothing == 1"))),
        "taints": ("tainted", claim_spec(wanted())),
        "tolerated": ("tainted", claim_spec(wanted(tolerations=[broken]))),
        "rule": ("plain", claim_spec(wanted(count=2))),
        "capacity": ("shared", claim_spec(wanted(memory=f"{rng.randint(15, 45)}Gi"))),
        "default": ("shared", claim_spec(wanted())),
        "counters": ("partitioned", claim_spec(wanted())),
        "first": ("plain", claim_spec([wanted(H100, count=2), wanted(count=3), wanted(A100)])),
        "overlap": ("plain", claim_spec(wanted(), wanted(rng.choice([H100, A100])))),
        "match": ("plain", claim_spec(wanted(H100), wanted(), constraints=[matching("numa")])),
        # Kubernetes 1.34 takes any two devices to differ, so the attribute is one in which they do.
        "distinct": ("plain", claim_spec(wanted(), wanted(), constraints=[distinct("index")])),
        "all": ("tainted", claim_spec(wanted(H100, allocationMode="All", tolerations=[broken]))),
        "admin": ("plain", claim_spec(wanted(count=4, adminAccess=True))),
        "generations": ("plain", claim_spec(wanted(count=2))),
        "extended": ("plain", None),
        "named": ("plain", claim_spec(wanted(count=3))),
        "allocated": ("plain", claim_spec(wanted(count=3))),
    }


def build_case(cluster, rng, case, kind, claim):
    """Gives the case two nodes to itself, and returns the spec of its pods."""
    for index in range(2):
        name = f"{cluster.namespace}-{case}-{index}"
        node = nodes.node(name, "rack", gpus=0)
        node["metadata"]["labels"]["case"] = case
        node["status"]["allocatable"]["pods"] = str(PODS_PER_NODE)
        cluster.create(node)
        cluster.create(resource_slice(name, name, generation=2, **random_devices(rng, kind)))
        if case == "generations":
            stale = [device(f"old-{k}") for k in range(4)]
            cluster.create(resource_slice(f"{name}-old", name, stale, pool=name))
        if case == "rule":
            selector = {"pool": name} | ({"device": "d0"} if index else {})
            path = resources.DEVICE_TAINT_RULES[-1].path()
            cluster.request("POST", path, dra.taint_rule(name, selector))
    spec = pod_spec(nodeSelector={"case": case}, terminationGracePeriodSeconds=0)
    if case == "extended":
        spec["containers"][0]["resources"] = {"limits": {EXTENDED: 2}}
    elif case in ("named", "allocated"):
        cluster.create(dra.manifest("ResourceClaim", case, claim))
        spec |= dra.naming(case)
    else:
        cluster.create(dra.template(case, claim))
        spec["resourceClaims"] = pod_spec(claims=[case])["resourceClaims"]
    return spec


def test_the_fit_agrees_with_the_scheduler(cluster, idle_operator):
    """Each case asks for more pods than fit. All that gangop releases must bind, and one more plain
    pod must not. Then a gang of one more must bind nothing, and a gang of that many must start.
    """
    rng = random.Random(SEED)
    allow_admin_access(cluster)
    cluster.create(device_class(extendedResourceName=EXTENDED))
    specs = {
        case: build_case(cluster, rng, case, *made) for case, made in random_claims(rng).items()
    }
    cluster.create(plain_pod("resident") | {"spec": specs["allocated"]})
    assert verdicts(cluster, ["resident"]) == {"resident": True}
    idle_operator.start()

    def apply(prefix, sizes, minimum=None):
        for case, size in sizes.items():
            cluster.create(
                clique_set(f"{prefix}-{case}", clique("w", size, minimum, pod=specs[case]))
            )

    def bound(prefix, sizes, short):
        """By case, how many pods are bound, once all the released ones are."""

        def settled():
            said = {
                s["metadata"]["name"]: s.get("status", {}) for s in cluster.list("PodCliqueSet")
            }
            pods, found = cluster.pods(), {}
            for case, size in sizes.items():
                own = [p for p in pods if p["spec"]["hostname"].startswith(f"{prefix}-{case}-0-")]
                released = [pod for pod in own if not is_gated(pod)]
                status = said[f"{prefix}-{case}"]
                is_refused = "needs " in status.get("message", "") and len(released) < size
                if (
                    len(own) < size
                    or is_refused != short
                    or status.get("scheduledPods", 0) != len(released)
                ):
                    return None
                assert all(map(pin, released)), case
                found[case] = len(released)
            return found

        return until(settled, f"the {prefix} sets", longer=20)

    def clear():
        cluster.request("DELETE", cluster.path("PodCliqueSet"))
        cluster.request(
            "DELETE",
            cluster.path("Pod"),
            {"gracePeriodSeconds": 0},
            query={"fieldSelector": "metadata.name!=resident"},
        )
        until(
            lambda: (
                len(cluster.list("Pod")) == 1
                and sum("allocation" in c.get("status", {}) for c in cluster.list("ResourceClaim"))
                == 1
            ),
            longer=20,
        )

    many, probes = dict.fromkeys(specs, PODS), [f"probe-{case}" for case in specs]
    apply("many", many, minimum=1)

    def agreed():
        counts = bound("many", many, short=True)
        for name, spec in zip(probes, specs.values(), strict=True):
            cluster.create(plain_pod(name) | {"spec": spec})
        taken = [name for name, is_bound in verdicts(cluster, probes).items() if is_bound]
        for name in probes:
            cluster.delete("Pod", name, gracePeriodSeconds=0)
        print(counts, "and the scheduler bound", taken)
        return not taken and counts == bound("many", many, short=True) and counts

    counts = until(agreed, "the fit and the scheduler to agree")
    assert sum(map(bool, counts.values())) > len(counts) / 2
    clear()
    over = {case: count + 1 for case, count in counts.items()}
    apply("over", over)
    bound("over", over, short=True)
    whole = {case: count for case, count in counts.items() if count}
    apply("whole", whole)
    until(lambda: bound("whole", whole, short=False) == whole, "them all as gangs")
    assert not cluster.ever(
        lambda pod: pod["spec"]["hostname"].startswith("over") and not is_gated(pod)
    )


def test_selectors_give_the_answers_that_the_quick_tests_expect(cluster):
    allow_admin_access(cluster)
    (node,) = cluster.add_rack(1, gpus=0)
    own = {"cel": {"expression": f"device.driver == '{selector_cases.DRIVER}'"}}
    cluster.create(dra.manifest("DeviceClass", "own", {"selectors": [own]}))
    cluster.create(
        resource_slice(node, node, [selector_cases.DEVICE], driver=selector_cases.DRIVER)
    )
    named = {f"c{index}": selector for index, selector in enumerate(selector_cases.ANSWERS)}
    for name, selector in named.items():
        request = wanted(selector, deviceClassName="own", adminAccess=True)
        cluster.create(dra.manifest("ResourceClaim", name, claim_spec(request)))
        cluster.create(plain_pod(name, **dra.naming(name)))
    answers = {named[name]: answer for name, answer in verdicts(cluster, named).items()}
    assert answers == selector_cases.ANSWERS


def test_a_costly_selector_leaves_the_operator_its_lease_and_other_sets_working(cluster, operator):
    first, second = cluster.add_rack(2, gpus=0)
    cluster.create(device_class())
    for node in (first, second):
        cluster.create(resource_slice(node, node, [device(f"d{k}", index=k) for k in range(8)]))
    costly = selector_cases.NESTED.replace("true", f"{OWN}.index >= 0").replace(
        ",15,16,17,18,19", ""
    )
    cluster.create(dra.template("costly", claim_spec(wanted(costly))))
    cluster.create(dra.template("plain", claim_spec(wanted())))
    cluster.create(plain_pod("stranger", claims=["costly"], nodeName=first))
    cluster.create(clique_set("bad", clique("w", 2, pod=pod_spec(claims=["costly"]))))
    until(
        lambda: (
            "is too costly to evaluate" in cluster.status("PodCliqueSet", "bad").get("message", "")
        )
    )

    def lease():
        return cluster.request("GET", resources.LEASES.path("gangop-system"))["items"][0]["spec"]

    before = lease()
    cluster.create(clique_set("good", clique("w", 15, pod=pod_spec(claims=["plain"]))))
    cluster.wait_ready("good", 15)
    until(lambda: lease()["renewTime"] != before["renewTime"], "the Lease to be renewed")
    assert lease()["holderIdentity"] == before["holderIdentity"]
    assert len(cluster.gated("bad")) == 2


def test_a_gang_with_overlapping_selectors_binds_at_the_first_attempt(cluster, operator):
    cluster.create(device_class())
    devices = [device("d0", model="H100"), device("d1", model="A100")]
    for node in cluster.add_rack(4, gpus=0):
        cluster.create(resource_slice(node, node, devices))
    for name, selector in ("any", None), ("best", H100):
        cluster.create(dra.template(name, claim_spec(wanted(selector))))
    cliques = (clique(name, 4, pod=pod_spec(claims=[name])) for name in ("any", "best"))
    cluster.create(clique_set("s", *cliques))
    first = until(lambda: len(found := cluster.pods()) == 8 and found)
    assert uids(cluster.wait_ready("s", 8)) == uids(first)


def test_check_sees_taint_rules(cluster, kubeconfig):
    (node,) = cluster.add_rack(1, gpus=0)
    for body in (device_class(), gpu_slice(node, ["80Gi"]), claim_template("gpu")):
        cluster.create(body)
    wanted_set = clique_set("s", clique("a", pod=pod_spec(claims=["gpu"])))
    flags = ["--kubeconfig", kubeconfig, "-n", cluster.namespace]
    assert commands.check(wanted_set, flags=flags)[0] == 0
    rules = resources.DEVICE_TAINT_RULES[-1]
    cluster.request("POST", rules.path(), dra.taint_rule(cluster.namespace, {"pool": node}))
    try:
        assert commands.check(wanted_set, flags=flags)[0] != 0
    finally:
        cluster.request("DELETE", rules.path(name=cluster.namespace))
