"""`gangop queue`, on what the real operator has written."""

import json
import sys

import pytest

from gangop.cli import completion, reading
from gangop.sandbox.nodes import node
from tests import dra
from tests.builders import (
    claim_template,
    clique,
    clique_set,
    compute_domain,
    device_class,
    gang,
    gpu_slice,
    group,
    is_gated,
    is_live,
    plain_pod,
    pod_spec,
    twelve_plus_six,
)
from tests.cli.served_rig import (
    EXAMPLES,
    Server,
    all_but,
    put_example,
    rig_of,
    role,
    serve,
    squeezed,
)

GPU = "gpu.nvidia.com"
KUEUE_GATE = {"name": "kueue.x-k8s.io/admission"}


@pytest.fixture
def report(monkeypatch):
    def run(rig, *words, **user):
        return json.loads(serve(monkeypatch, rig, **user)("queue", "-o", "json", *words))

    return run


def column(report, *fields):
    return [tuple(each.get(field) for field in ("name", *fields)) for each in report["items"]]


def totals(report):
    counts = report["freeGpus"]["total"]
    return {k: counts[k] for k in ("used", "held", "unavailable", "free") if counts[k]}


def apply(rig, *sets):
    for each in sets:
        rig.put(each)
        rig.schedule()
        rig.advance(10)


def patient(name, pods):
    return gang(name, pods, priority=100, pod={"preemptionPolicy": "Never"})


def the_operators_order(rig):
    """The gangs as the running operator's next round comes to them."""
    steps = rig.operator.admission.queue.round(everyone=False, reword=False)
    metas = [pod["metadata"] for pod in rig.all("Pod")]
    gangs = {each["uid"]: each["labels"]["gangop.io/podgang"] for each in metas}
    names = (name for request, _ in steps for name in sorted(map(gangs.get, request.key)))
    return list(dict.fromkeys(names))


@pytest.fixture
def crowded():
    """Two racks of four nodes. Of the three that are idle, one is cordoned."""
    rig = rig_of(ago=300, a=4, b=4)
    rig.cordon("b-node-3")
    apply(rig, gang("serve", 5), gang("train", 4), patient("theirs", 3))
    return rig


def test_two_gangs_wait_on_two_racks(monkeypatch):
    rig = rig_of(ago=7210, a=4, b=4)
    rig.cordon("b-node-3")
    apply(rig, gang("serve", 5), gang("train", 4), patient("urgent", 3))
    assert serve(monkeypatch, rig)("queue").splitlines()[:8] == [
        "PLACE  GANG      PODS  GPUS  PRIORITY  WAIT   BLOCKER",
        "1      urgent-0  3     12    100       1h59m  InsufficientCapacity",
        "2      train-0   4     16    0         2h00m  InsufficientCapacity",
        "",
        "RACK     GPUS  USED  KEPT  UNAVAILABLE  FREE  FREE NODES",
        "b        16    4     0     4            8     2/4",
        "a        16    16    0     0            0     0/4",
        "(total)  32    20    0     4            8     2/8",
    ]


def test_the_order_is_the_operators(report):
    rig = rig_of(ago=3 * 3600, a=2)
    scaled = clique_set("scaled", clique("w", 2, pod=pod_spec(4)), groups=[group("g", ["w"], 2)])
    apply(rig, gang("mended", 2))
    rig.run()
    rig.cordon("a-node-0", "a-node-1")
    apply(rig, gang("small", 1), gang("large", 8), scaled, patient("urgent", 1))
    rig.lose("mended-0-w-1")
    rig.advance(3 * 3600 - 100)
    rig.settle()
    found = report(rig)
    names = ["urgent-0", "mended-0", "large-0", "scaled-0", "scaled-0-g-1", "small-0"]
    assert column(found, "position") == list(zip(names, range(1, 7), strict=True))
    assert [name for (name,) in column(found)] == the_operators_order(rig)
    assert column(found, "pods", "gpus", "replacement")[1] == ("mended-0", 1, 4, True)


def test_the_order_is_the_operators_for_all_the_examples_at_once(report):
    rig = rig_of(ago=60)
    rig.put(device_class())
    # Shares reach the queue through the reservation controller, which the rig lacks.
    for path in (each for each in EXAMPLES if each.stem != "gpu-shares"):
        put_example(rig, path)
    rig.wait(10)
    placed = [name for name, position in column(report(rig), "position") if position]
    assert placed == the_operators_order(rig)
    assert len(placed) > len(EXAMPLES)


def test_surplus_goes_after_every_minimum_and_the_first_in_line_starts_first(report):
    rig = rig_of(ago=60, a=1)
    apply(rig, gang("elastic", 3, 1, priority=5), gang("b", 1), gang("a", 1))
    expected = [("b-0", 1, 1, False), ("a-0", 2, 1, False), ("elastic-0", 3, 2, True)]
    assert column(report(rig), "position", "pods", "surplus") == expected
    rig.add_rack("more", 1)
    rig.schedule()
    assert column(report(rig), "position") == [("a-0", 1), ("elastic-0", 2)]


@pytest.mark.parametrize(("mode", "places"), [("Blocking", [1, 1, 1]), ("NonBlocking", [1, 2, 3])])
def test_the_gangs_of_a_quorum_share_a_place(report, mode, places):
    rig = rig_of(ago=60, compute_domain_mode=mode, a=2)
    rig.put(domain := compute_domain("rack", 18))
    labels = {"resource.nvidia.com/computeDomain": rig.put(domain)["metadata"]["uid"]}
    meta = {"name": "rack-channel", "labels": labels}
    rig.put({"metadata": meta, "spec": {"spec": {}}}, "ResourceClaimTemplate")
    apply(rig, twelve_plus_six())
    assert [row[1:] for row in column(report(rig), "position", "gpus")] == list(
        zip(places, [48, 12, 12], strict=True)
    )


def test_a_set_whose_new_template_was_refused_keeps_its_place(report):
    rig = rig_of(ago=60)
    apply(rig, gang("first", 2), gang("second", 2))
    rig.admit = lambda pod: "denied."
    apply(rig, gang("first", 2, pod={"hostIPC": True}))
    assert rig.condition("Accepted", "first")["status"] == "False"
    assert column(report(rig), "position") == [("first-0", 1), ("second-0", 2)]
    assert the_operators_order(rig) == ["first-0", "second-0"]


def test_gangs_outside_the_queue_say_who_has_them(monkeypatch, report):
    rig = rig_of(ago=60)
    kueue = {"metadata": {"name": "workloads.kueue.x-k8s.io"}}
    rig.put(kueue, "CustomResourceDefinition")
    rig.serve("podgroups.scheduling.volcano.sh")
    for name in "admitted", "queued":
        body = gang(name, 2)
        body["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "q"}
        apply(rig, body)
    for pod in rig.pods("queued"):
        name = pod["metadata"]["name"]
        rig.edit("Pod", name, lambda body: body["spec"]["schedulingGates"].append(KUEUE_GATE))
    rig.put(gang("batch", 2, pod={"schedulerName": "volcano"}))
    rig.put(gang("asleep", 2, spec={"suspend": True}))
    rig.settle()
    rig.limit_pods(6)
    rig.put(gang("refused", 2))
    rig.settle()
    assert column(report(rig), "position", "queuedBy", "gpus", "reason") == [
        ("admitted-0", 1, "gangop", 8, "InsufficientCapacity"),
        ("queued-0", None, "Kueue", 8, "WaitingForSchedulingGate"),
        ("batch-0", None, "volcano", 8, "WaitingForScheduler"),
        ("refused-0", None, None, 8, "PodCreationFailed"),
    ]
    places = [line.split()[0] for line in serve(monkeypatch, rig)("queue").splitlines()[1:5]]
    assert places == ["1", "Kueue", "volcano", "-"]
    blind = report(rig, may=role("podcliquesets", "podgangs"))
    assert {("queued-0", "Kueue"), ("batch-0", "volcano")} < set(column(blind, "queuedBy"))


def test_a_gang_in_kueues_default_queue_has_no_place_though_its_set_names_none(report):
    rig = rig_of(ago=60)
    apply(rig, gang("queued", 1), gang("own", 1))
    name = rig.pod("queued-0-w-0")["metadata"]["name"]
    rig.edit("Pod", name, lambda body: body["spec"]["schedulingGates"].append(KUEUE_GATE))
    found = column(report(rig), "position", "queuedBy")
    assert found == [("own-0", 1, "gangop"), ("queued-0", None, "Kueue")]


def test_nodes_that_are_held_for_a_waiting_gang_are_not_free(report):
    rig = rig_of(ago=60, a=3)
    leaving = rig.put(plain_pod("leaving", gpus=4, nodeName="a-node-0"))
    rig.set_pod(leaving, terminating=True)
    apply(rig, gang("s", 3))
    assert all(map(is_gated, rig.pods("s")))
    assert totals(found := report(rig)) == {"used": 4, "held": 8}
    assert column(found, "heldNodes") == [("s-0", 3)]


def test_nodes_that_are_promised_or_have_a_placeholder_are_not_free(report):
    rig = rig_of(ago=60, a=3)
    rig.put(gang("s", 2))
    rig.settle()
    assert totals(report(rig)) == {"held": 8, "free": 4}
    rig.run()
    rig.put(gang("s", 2, pod={"hostIPC": True}))
    rig.settle()
    assert rig.placeholders()
    assert totals(report(rig)) == {"used": 8, "free": 4}
    for pod in rig.all("Pod"):
        if not is_live(pod):
            rig.remove("Pod", pod["metadata"]["name"])
    assert totals(report(rig)) == {"used": 4, "held": 4, "free": 4}


@pytest.mark.parametrize(
    ("change", "free"),
    [
        ({"spec": {"unschedulable": True}}, 0),
        ({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}, 0),
        ({"spec": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}}, 0),
        ({"spec": {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]}}, 3),
    ],
)
def test_the_idle_gpus_of_a_closed_node_are_not_free(report, change, free):
    rig, body = rig_of(), node("n", "a")
    rig.put(body | {key: body.get(key, {}) | value for key, value in change.items()})
    rig.put(plain_pod("one", gpus=1, nodeName="n"))
    rig.put(plain_pod("ended", gpus=1, nodeName="n") | {"status": {"phase": "Succeeded"}})
    assert totals(report(rig)) == {"used": 1, "free" if free else "unavailable": 3}


def dra_rig(plugin):
    rig = rig_of(ago=60)
    for body in node("n", "a", plugin), gpu_slice("n", ["80Gi"] * 4), device_class():
        rig.put(body)
    rig.put(claim_template("one"))
    rig.put(claim_template("two", 2))
    pod = rig.put(plain_pod("user", claims=["one"], nodeName="n"))
    rig.allocate(pod, "one", (GPU, "n", "gpu-0"))
    return rig


@pytest.mark.parametrize("plugin", [0, 4])
def test_dra_gpus_count_and_those_that_are_advertised_twice_count_once(report, plugin):
    rig = dra_rig(plugin)
    rig.put(plain_pod("by-plugin", gpus=plugin // 4, nodeName="n"))
    assert totals(report(rig)) == {"used": 1 + plugin // 4, "free": 3 - plugin // 4}
    rig.put(clique_set("fits", clique("w", pod=pod_spec(claims=["two"]))))
    rig.put(clique_set("waits", clique("w", 3, pod=pod_spec(claims=["two"]))))
    rig.put(clique_set("paired", clique("w", 2, devices={"gpu": {"count": 3}, "nic": {}})))
    rig.settle()
    assert totals(found := report(rig))["held"] == 2
    assert {("waits-0", 6), ("paired-0", 6)} < set(column(found, "gpus"))
    blind = report(rig, may=role("podcliquesets", "podgangs", "pods"))
    assert {("waits-0", None), ("paired-0", 6)} < set(column(blind, "gpus"))


def test_partitions_taints_and_pools(report):
    rig = rig_of()
    whole = dra.device("whole", type="gpu", fields=dra.partition("gpu0", "80Gi"))
    part = dra.device("part", type="mig", fields=dra.partition("gpu0", "10Gi"))
    devices = [whole, part, dra.device("broken", fields=dra.tainted()), dra.device("idle")]
    counters = dra.counters("name", "gpu0", "80Gi")
    rig.put(node("n", "a", 0))
    rig.put(dra.resource_slice("own", "n", devices, pool="n", sharedCounters=counters))
    rig.put(dra.resource_slice("far", None, [dra.device("x")], pool="far", allNodes=True))
    rig.put(dra.resource_slice("nics", "n", [dra.device("nic")], pool="n", driver="dra.net"))
    rig.allocate(rig.put(plain_pod("user", nodeName="n")), "c", (GPU, "n", "part"))
    assert totals(found := report(rig)) == {"used": 1, "unavailable": 1, "free": 2}
    assert found["freeGpus"]["pooled"]["free"] == 1


def test_a_share_of_a_gpu_has_its_place_and_its_fraction(report):
    rig = rig_of(ago=60)
    rig.serve("GPUReservation")
    rig.put(device_class())
    apply(rig, clique_set("s", clique("w", 3, gpuShare={"fraction": 0.25})), gang("t", 1))
    assert column(report(rig), "position", "gpus") == [("s-0", 1, 0.75), ("t-0", 2, 4)]


def test_a_place_counts_the_gangs_of_other_namespaces(monkeypatch, crowded):
    gangop = serve(monkeypatch, crowded, elsewhere={"theirs": "other"})
    own = gangop("queue")
    assert squeezed(own)[1].startswith("2 train-0 4 16 0 ")
    assert "theirs" not in own
    assert "The queue also has 1 other gang." in own
    assert squeezed(gangop("queue", "-A"))[1].startswith("1 other/theirs-0 3 12 100 ")
    assert "No gang waits" in gangop("queue", "pcs/serve")
    assert "no PodCliqueSet theirs in the namespace team" in gangop("queue", "theirs", code=1)


@pytest.mark.parametrize("flags", [(), ("-A",)])
@pytest.mark.parametrize("more", [(), ("pods",)])
def test_a_tenant_sees_its_own_gangs_and_what_is_left_out(
    monkeypatch, report, crowded, more, flags
):
    user = {"may": role("podcliquesets", "podgangs", *more), "elsewhere": {"theirs": "other"}}
    found = report(crowded, *flags, **user)
    assert column(found, "position", "pods", "gpus", "priority", "reason") == [
        ("train-0", None, 4, 16, 0 if more else None, "InsufficientCapacity")
    ]
    assert not {"freeGpus", "queueLength"} & found.keys()
    text = serve(monkeypatch, crowded, **user)("queue", *flags)
    assert squeezed(text)[1].startswith("? ")
    assert "RACK" not in text
    for words in "Gangs outside the namespace team", "Places in the queue", "Free GPUs":
        assert f"Left out {words}, as you may not list" in text


def test_no_one_right_that_is_lacking_makes_a_figure_wrong(report):
    rig = dra_rig(plugin=0)
    rig.put(dra.taint_rule("r", {"device": "gpu-3"}), "DeviceTaintRule.resource.k8s.io/v1alpha3")
    for name in "theirs", "ours":
        apply(rig, clique_set(name, clique("w", 3, pod=pod_spec(claims=["two"]))))
    full, hidden = report(rig), set()
    assert column(full, "position") == [("theirs-0", 1), ("ours-0", 2)]
    assert totals(full) == {"used": 1, "unavailable": 1, "free": 2}
    plurals = {rig.cache.informers[kind].resource.plural for kind, _ in rig.objects}
    for plural in plurals:
        vital = plural in ("podcliquesets", "podgangs")
        may = all_but(plural) if vital else lambda each, _, plural=plural: each != plural
        found = report(rig, may=may)
        assert found.get("freeGpus") in (None, full["freeGpus"])
        if "queueLength" in found:
            assert found["items"] == full["items"]
        else:
            assert not any("position" in each for each in found["items"])
        if "freeGpus" not in found or "queueLength" not in found:
            hidden.add(plural)
            assert plural in " ".join(found["leftOut"])
    assert hidden > {"pods", "nodes", "resourceclaims", "devicetaintrules"}


def test_a_right_that_changes_nothing_is_not_needed(report, crowded):
    unneeded = "resourceclaims", "persistentvolumes", "clustertopologybindings", "resourceslices"
    found = report(crowded, may=all_but(*unneeded), unserved=["resourceslices"])
    assert found == report(crowded)
    assert not found["leftOut"]


def test_without_the_sets_or_their_api_it_fails(monkeypatch, crowded):
    assert "forbidden" in serve(monkeypatch, crowded, may=role("pods"))("queue", code=1)
    gangop = serve(monkeypatch, crowded, unserved=["podcliquesets"])
    assert "Install gangop" in gangop("queue", code=1)


def test_300_gangs_and_250_racks_fit_a_screen(monkeypatch):
    rig = rig_of(ago=60)
    rig.put(clique_set("s", clique("w", pod=pod_spec(8)), replicas=300))
    rig.settle()
    for number in range(250):
        rig.add_rack(f"r{number}", 1)
    rig.put(plain_pod("one", gpus=1, nodeName="r0-node-0"))
    gangop = serve(monkeypatch, rig)
    lines = squeezed(gangop("queue"))
    assert len(lines) < 55
    assert [line.split()[1] for line in lines[1:21]] == [f"s-{n}" for n in range(20)]
    assert lines[21].startswith("And 280 more in gangop's queue, with 280 pods.")
    assert {"(230 more) 920 1 0 0 919 229/230", "(total) 1000 1 0 0 999 249/250"} < set(lines)
    assert len(gangop("queue", "--limit=0").splitlines()) > 550


def test_long_names_stay_whole_and_hostile_text_is_inert(monkeypatch):
    name, namespace, rack = "s" * 56, "n" * 63, "r" * 63
    rig = rig_of(ago=60)
    rig.put(node("a", rack))
    rig.put(node("b", "\x1b[2J\u202e"))
    apply(rig, gang(name, 3, priority=2_000_000_000))
    rig.put(gang("other", 1, pod={"schedulerName": "x" * 63}))
    rig.settle()
    rig.status("PodGang", f"{name}-0").update(reason="\x1b[2J", message="\x07\nLeft out forged")
    text = serve(monkeypatch, rig, elsewhere={name: namespace})("queue", "-A")
    assert {f"{namespace}/", f"{name}-0", rack, "x" * 63} < set(text.split())
    assert f"1 {namespace}/" in squeezed(text)
    assert all(line.isprintable() and not line.startswith("Left") for line in text.splitlines())


def test_kubectl_completes_it(monkeypatch, capsys):
    for words in ["qu"], ["-n", "x", "queue", "--w"]:
        monkeypatch.setattr(sys, "argv", ["kubectl_complete-gangop", *words])
        completion.for_kubectl()
    offered = [line.partition("\t")[0] for line in capsys.readouterr().out.splitlines()]
    assert offered == ["queue", ":4", "--watch", ":4"]


def test_a_watch_prints_again_only_after_a_change(monkeypatch, crowded):
    def end():
        raise SystemExit(0)

    steps = iter([lambda: None, lambda: crowded.delete_set("theirs"), end])

    async def changed(*_):
        next(steps)()

    monkeypatch.setattr(reading.Reader, "changed", changed)
    text = serve(monkeypatch, crowded)("queue", "--watch")
    assert [line[0] for line in text.splitlines() if " train-0 " in line] == ["2", "1"]


def test_nodes_that_are_kept_while_in_use_are_explained(monkeypatch):
    rig = rig_of(ago=60, a=1)
    rig.set_pod(rig.put(plain_pod("leaving", gpus=4, nodeName="a-node-0")), terminating=True)
    apply(rig, gang("s", 1))
    said = " ".join(serve(monkeypatch, rig)("queue", "--context=far").split())
    assert "1 node kept for it" in said and "count as USED until" in said
    assert "`gangop explain s -n team --context=far`" in said


def test_a_gang_with_no_pods_has_the_priority_of_its_class(monkeypatch, report):
    rig = rig_of(ago=60)
    rig.limit_pods(0)
    for name, rank in ("named", "prod"), ("misspelt", "prdo"):
        rig.put(gang(name, 1, priorityClassName=rank))
    rig.put(gang("plain", 1))
    rig.settle()
    classes = [{"metadata": {"name": "prod"}, "value": 9}]
    served = Server.request

    async def request(self, method, path, *args, **options):
        found = await served(self, method, path, *args, **options)
        return found | {"items": classes} if path.endswith("/priorityclasses") else found

    monkeypatch.setattr(Server, "request", request)
    assert dict(column(report(rig), "priority")) == {"named-0": 9, "misspelt-0": None, "plain-0": 0}
    classes.append({"metadata": {"name": "usual"}, "value": 3, "globalDefault": True})
    assert ("plain-0", 3) in column(report(rig), "priority")
    blind = report(rig, may=all_but("priorityclasses"))
    assert not any("priority" in each for each in blind["items"])
    assert "priorityclasses" in " ".join(blind["leftOut"])
