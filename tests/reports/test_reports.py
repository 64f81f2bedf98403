"""explain, status and timeline, on statuses that the real planner has written."""

import copy
import json
import shlex
from datetime import timedelta

import pytest
from rich.console import Console

from gangop.api.status import Reason
from gangop.cli import drawing, page, screen
from gangop.manifests.documents import walk
from gangop.reports import explanation, liveness, racks, reasons, revisions, startup, tree
from gangop.reports.scene import BOUND_PODS, Scene
from tests.builders import (
    NAMING,
    clique,
    clique_set,
    compute_domain,
    gang,
    group,
    packed,
    plain_pod,
    pod_spec,
    segmented,
    strategy,
    twelve_plus_six,
    versioned,
)
from tests.planning.provisioning.helpers import Cloud
from tests.rig import Rig
from tests.rule_builders import apart, term

HOSTILE = "\x1b]0;x\x07\x9b2J\u202e<script>alert(1)</script>\nRemedy   forged alert(1)"


def scene_of(rig, name="s", *, without=(), lease_age=None, **fields):
    kinds = {kind for kind, _ in rig.objects} | {"Pod", "PodGang", "Node", "Lease"}
    objects = {kind: copy.deepcopy(rig.all(kind)) for kind in kinds}
    objects[BOUND_PODS] = [pod for pod in objects["Pod"] if "nodeName" in pod["spec"]]
    objects["Pod"] = [pod for pod in objects["Pod"] if pod["metadata"]["namespace"] == "team"]
    if lease_age is not None:
        renewed = (rig.now - timedelta(seconds=lease_age)).isoformat()
        spec = {"holderIdentity": "gangop-abc", "leaseDurationSeconds": 15, "renewTime": renewed}
        objects["Lease"] = [{"metadata": {"name": "gangop"}, "spec": spec}]
    objects = {kind: items for kind, items in objects.items() if kind not in without}
    return Scene(copy.deepcopy(rig.objects["PodCliqueSet", name]), rig.now, objects, **fields)


def chain_of(rig, name="s", **options):
    (chain,) = explanation.explain(scene_of(rig, name, **options)).chains
    return chain


def commands(chain):
    return [command for remedy in chain.remedies for command in remedy.commands]


def squat(rig, node, name="squatter", **meta):
    pod = plain_pod(name, gpus=4, nodeName=node)
    pod["metadata"] |= {"namespace": "other", **meta}
    rig.put(pod)


@pytest.fixture
def short():
    """The base gang needs 12 nodes of one rack. rack-b has 12, of which one is cordoned."""
    rig = Rig(nodes=0)
    rig.add_rack("rack-a", 4)
    rig.add_rack("rack-b", 12)
    rig.cordon("rack-b-node-7")
    pod = pod_spec(gpus=4)
    members = clique("decode", 6, pod=pod), clique("worker", 3, pod=pod)
    groups = [group("prefill", ["worker"], 4, 2)]
    rig.put(clique_set("s", *members, groups=groups, **packed("nvlink")))
    rig.settle()
    return rig


def test_segments_are_counted_as_segments_and_the_remedy_completes_one():
    rig = Rig(nodes=0)
    for name, size in ("a", 7), ("b", 6), ("c", 4):
        rig.add_rack(name, size)
    rig.cordon("b-node-0", "c-node-0")
    rig.put(segmented("s", 12, **packed("zone")))
    rig.settle()
    chain = chain_of(rig)
    assert chain.causes == [
        "The zone domain sandbox-a has capacity for 2 of the 3 segments of 4 pods. "
        "Of its nvlink domains, a has 7, b has 5 and c has 3.",
        "b-node-0 and c-node-0 are cordoned.",
    ]
    assert commands(chain) == ["kubectl uncordon c-node-0"]
    rig.cordon("c-node-0", cordoned=False)
    rig.run()
    rig.lose("s-0-w-9", with_node=True)
    chain = chain_of(rig)
    assert chain.causes[0] == (
        "The nvlink domain c, where the rest of the segment of pods 8 to 11 is, has no room for "
        "the pod that waits."
    )
    assert commands(chain) == ["kubectl uncordon c-node-1"]


def test_scaled_gangs_lead_to_the_base_gang_and_on_to_the_cordoned_node(short):
    chain = chain_of(short)
    assert [(link.names, link.reason) for link in chain.links] == [
        (["s-0-prefill-2", "s-0-prefill-3"], "WaitingForBaseGang"),
        (["s-0"], "InsufficientCapacity"),
    ]
    assert chain.causes == [
        "The nvlink domain rack-b has capacity for 11 of the 12 pods.",
        "rack-b-node-7 is cordoned.",
        "Of the other nvlink domains, rack-a has room for 4.",
    ]
    assert commands(chain) == ["kubectl uncordon rack-b-node-7"]


def test_holders_are_named_and_only_as_many_are_stopped_as_it_takes():
    rig = Rig(nodes=4)
    owner = {"kind": "ReplicaSet", "name": "web-5d9", "uid": "x", "controller": True}
    squat(rig, "rack-node-0", ownerReferences=[owner], labels={"pod-template-hash": "5d9"})
    squat(rig, "rack-node-1", "second")
    taint = {"key": "repair", "effect": "NoSchedule"}
    rig.edit("Node", "rack-node-2", lambda node: node["spec"].update(taints=[taint]))
    rig.put(gang("s", 3))
    rig.settle()
    chain = chain_of(rig)
    assert "rack-node-1 is used by the pod other/second." in chain.causes
    assert chain.remedies[0].commands == [
        "kubectl taint node rack-node-2 repair:NoSchedule-",
        "kubectl scale deployment web --replicas=0 -n other",
    ]


def test_no_remedy_is_offered_that_would_not_be_enough():
    rig = Rig(nodes=2)
    rig.cordon("rack-node-0")
    rig.put(gang("s", 3, 3))
    rig.settle()
    assert commands(chain_of(rig)) == []


def test_cliques_that_each_fit_are_counted_together():
    rig, big = Rig(nodes=3), pod_spec(gpus=4)
    big["containers"][0]["resources"]["limits"]["cpu"] = 8
    rig.cordon("rack-node-2")
    rig.put(clique_set("s", clique("a", 1, pod=big), clique("b", 2, pod=pod_spec(gpus=4))))
    rig.settle()
    assert commands(chain_of(rig)) == ["kubectl uncordon rack-node-2"]


def quorum(nodes):
    """18 pods claim a ComputeDomain of this size, and one of the 18 nodes is cordoned."""
    rig = Rig(nodes=18)
    rig.cordon("rack-node-3")
    domain = rig.put(compute_domain("rack", nodes))
    label = {"resource.nvidia.com/computeDomain": domain["metadata"]["uid"]}
    meta = {"name": "rack-channel", "labels": label}
    rig.put({"kind": "ResourceClaimTemplate", "metadata": meta, "spec": {"spec": {}}})
    rig.put(twelve_plus_six("s"))
    rig.settle()
    return rig


def test_a_quorum_is_counted_whole_and_takes_no_more():
    rig = quorum(18)
    chain = chain_of(rig)
    assert "capacity for 17 of the 18 pods" in chain.causes[0]
    assert commands(chain) == ["kubectl uncordon rack-node-3"]
    rig.cordon("rack-node-3", cordoned=False)
    rig.converge()
    rig.scale("PodCliqueScalingGroup", "s-0-prefill", 6)
    rig.settle()
    full = explanation.explain(scene_of(rig)).chains[0]
    assert commands(full)[0] == "kubectl scale pcsg/s-0-prefill --replicas=4 -n team"


def test_a_selector_that_no_node_meets_is_named():
    rig = Rig(nodes=2)
    rig.put(gang("s", 1, pod={"nodeSelector": {"gpu": "h100"}}))
    rig.settle()
    assert "rack-node-0 and rack-node-1 are without the label gpu=h100." in chain_of(rig).causes


def test_a_resource_that_no_node_has_is_named():
    rig, pod = Rig(nodes=2), pod_spec()
    pod["containers"][0]["resources"] = {"limits": {"nvidia.com/gpus": 1}}
    rig.put(clique_set("s", clique("w", pod=pod)))
    rig.settle()
    chain = chain_of(rig)
    assert chain.causes == ["No node has the resource nvidia.com/gpus. Is nvidia.com/gpu meant?"]
    assert not any("Add nodes for" in remedy.text for remedy in chain.remedies)


def test_a_missing_priority_class_can_be_created(rig):
    rig.admit = lambda pod: "forbidden: no PriorityClass with name high was found"
    rig.put(gang("s", 1, priorityClassName="high"))
    rig.settle()
    assert commands(chain_of(rig))[0] == "kubectl create priorityclass high --value=0"


def refused(words, **pod):
    """One of two nodes is held, and the scheduler does not bind a pod to the other."""
    rig = Rig(nodes=2)
    squat(rig, "rack-node-0")
    rig.put(gang("s", 1, pod=pod))
    rig.settle()
    if words:
        verdict = {"type": "PodScheduled", "status": "False", "message": words}
        name = rig.pod("s-0-w-0")["metadata"]["name"]
        rig.edit("Pod", name, lambda pod: pod.update(status={"conditions": [verdict]}))
        rig.settle()
    return rig


@pytest.mark.parametrize(
    ("words", "cause", "about_room"),
    [
        ("", "has not tried", False),
        ("1 node(s) didn't match pod anti-affinity rules", "podAntiAffinity", False),
        ("1 node(s) had volume node affinity conflict", "has refused", False),
        ("1 cannot allocate all claims", "DRA devices", True),
    ],
)
def test_room_is_blamed_only_if_the_scheduler_blames_it(words, cause, about_room):
    rig = refused(words)
    for reason in "WaitingForScheduler", "SchedulingTimeout":
        rig.gang("s-0")["status"]["reason"] = reason
        causes = " ".join(explanation.explain(scene_of(rig)).chains[-1].causes)
        assert cause in causes
        assert ("DRA" in causes, "used by" in causes) == (about_room, about_room)


@pytest.mark.parametrize("kind", NAMING)
def test_a_named_claim_that_is_missing_is_named(kind):
    scene = scene_of(refused("", **NAMING[kind]))
    scene.objects[kind] = []
    (chain,) = explanation.explain(scene).chains
    (cause,) = chain.causes
    assert cause.startswith(f"There is no {kind} mine, which is named by s-0-w-0")
    assert commands(chain) == [], "only the author knows what it should claim"
    scene.objects[kind].append({"metadata": {"name": "mine"}})
    assert "There is no" not in explanation.explain(scene).chains[0].causes[0]


def test_the_scheduler_is_believed_about_a_claim_that_may_not_be_listed():
    rig = refused('persistentvolumeclaim "mine" not found', **NAMING["PersistentVolumeClaim"])
    assert chain_of(rig).causes[0].startswith("There is no PersistentVolumeClaim mine")


def test_no_eviction_is_called_enough_under_a_rule_that_is_not_counted():
    def remedies(**pod):
        rig = Rig(nodes=2)
        squat(rig, "rack-node-0")
        rig.put(gang("s", 2, pod=pod))
        rig.settle()
        return repr(chain_of(rig))

    assert "should be enough" in remedies()
    assert "enough" not in (words := remedies(**apart(term("y"))))
    assert "leaves out its podAntiAffinity" in words


def test_it_says_what_it_may_not_see(short):
    blind = chain_of(short, without=["Node", BOUND_PODS])
    assert blind.causes == ["You may not list nodes, so none can be named here."]
    assert "the best has 11" in blind.links[-1].message
    partly = chain_of(short, without=[BOUND_PODS])
    assert "other namespaces" in partly.causes[-1]
    assert commands(partly) == ["kubectl uncordon rack-b-node-7"]
    assert chain_of(short, without=["PodGang", "Pod"]).links[0].reason == "InsufficientCapacity"


def test_commands_reach_the_same_cluster_and_are_quoted(short):
    (command,) = commands(chain_of(short, flags=("--context=a b; $(c)",)))
    assert shlex.split(command)[-1] == "--context=a b; $(c)"


@pytest.mark.parametrize("without", [(), ("Node", "Pod", "Lease", BOUND_PODS)])
def test_every_reason_has_a_meaning_and_a_remedy(short, without):
    assert set(reasons.ENTRIES) == set(Reason)
    for reason in [*Reason, "FromALaterRelease"]:
        short.gang("s-0")["status"].update(reason=str(reason), message="Words.")
        chain = chain_of(short, without=without)
        assert chain.links[-1].reason == reason
        assert chain.links[-1].meaning
        assert chain.remedies
        assert all(shlex.split(c)[0] in ("kubectl", "gangop") for c in commands(chain))


def test_a_set_that_runs_waits_for_nothing(rig):
    rig.put(gang("s", 2))
    rig.converge()
    report = explanation.explain(scene_of(rig))
    assert (report.waiting, report.chains, report.notes) == (False, [], [])


@pytest.mark.parametrize(
    ("lease_age", "without", "reason", "words"),
    [
        (None, (), "OperatorNotRunning", "There is no Lease gangop-system/gangop"),
        (None, ("Lease",), "OperatorNotRunning", "You may not read the Lease"),
        (600, (), "OperatorNotRunning", "last renewed 10m00s ago"),
        (1, (), "OperatorBehind", "gangop-abc holds the Lease"),
    ],
)
def test_a_status_that_is_behind_points_at_the_operator(rig, lease_age, without, reason, words):
    rig.put(gang("s", 2))
    rig.converge()
    rig.scale("PodCliqueSet", "s", 2)
    chain = chain_of(rig, lease_age=lease_age, without=without)
    assert chain.links[0].reason == reason
    assert words in chain.causes[0]


def test_a_lapsed_lease_comes_before_the_last_known_reason(short):
    chains = explanation.explain(scene_of(short, lease_age=600)).chains
    assert [c.links[-1].reason for c in chains] == ["OperatorNotRunning", "InsufficientCapacity"]


def break_container(rig, hostname, state):
    status = {"containerStatuses": [{"name": "main", "restartCount": 0, "state": state}]}
    name = rig.pod(hostname)["metadata"]["name"]
    rig.edit("Pod", name, lambda pod: pod["status"].update(status))
    rig.settle()


def stalled(rig):
    def version(number):
        member = clique("w", 2, 1, pod=versioned(number))
        return clique_set("s", member, spec=strategy(progressDeadline="1m"))

    rig.put(version(1))
    rig.converge()
    rig.put(version(2))
    rig.converge(starts=lambda pod: False)
    break_container(rig, "s-0-w-0", {"waiting": {"reason": "ImagePullBackOff"}})
    rig.wait(61)


def test_a_stalled_rollout_leads_to_its_image_and_back(rig):
    stalled(rig)
    chain, scene = chain_of(rig), scene_of(rig)
    assert [link.reason for link in chain.links] == ["RolloutStalled", "WaitingForReadiness"]
    assert "The image model:2 cannot be pulled." in chain.causes
    stable = scene.status.stable_revision
    assert commands(chain)[0] == f"gangop rollout undo --to-revision={stable} s -n team"
    assert revisions.progress(scene).state == "Blocked"
    assert [(each.roles, each.changes) for each in revisions.history(scene)] == [
        (["stable"], []),
        (["current"], ["w.main.image"]),
    ]


def test_text_from_the_cluster_is_inert(rig):
    rig.put(gang("s", 1))
    rig.schedule()
    break_container(rig, "s-0-w-0", {"terminated": {"exitCode": 1, "message": HOSTILE}})
    rig.objects["Node", "rack-node-0"]["metadata"]["labels"]["nvidia.com/gpu.clique"] = HOSTILE
    scene = scene_of(rig)
    html = page.render(scene)
    lines = [
        *screen.explanation(explanation.explain(scene)),
        *screen.trees([tree.of(scene)], namespaces=False),
        *html.splitlines(),
    ]
    assert sum("alert(1)" in line for line in lines) >= 4
    assert all(line.isprintable() for line in lines)
    assert "<script" not in html
    assert "http" not in html.replace("http-equiv", "")


def test_a_quota_is_raised_by_what_the_set_lacks(rig):
    words = "exceeded quota: limit, requested: requests.memory=1Gi, used: requests.memory=512Mi,"
    rig.admit = lambda pod: f"{words} limited: requests.memory=1Gi."
    rig.put(gang("s", 3))
    rig.settle()
    patch = shlex.split(commands(chain_of(rig))[0])[6]
    assert patch == '{"spec":{"hard":{"requests.memory":"3584Mi"}}}'


def test_the_tree_has_gangs_cliques_and_domains(short):
    short.cordon("rack-b-node-7", cordoned=False)
    short.converge()
    lines = list(screen.trees([tree.of(scene_of(short))], namespaces=True))
    rows = [" ".join(line.split()) for line in lines]
    assert rows[1].startswith("team/s NotReady [━━━━━━╸ ] 12/18 12/18")
    assert rows[2] == "├── s-0 Running [━━━━━━━━━━] 12/12 12/12 12 12 nodes in nvlink=rack-b"
    assert rows[3].startswith("│ ├── decode [━━━━━━━━━━] 6/6 6/6 6 rack-b-node-")
    assert rows[4].startswith("│ ├── prefill-0-worker [━━━━━━━━━━] 3/3 3/3")


def test_more_gangs_of_one_shape_give_rich_no_more_to_lay_out(rig, monkeypatch):
    rig.put(gang("s", 2))
    rig.converge()
    row = tree.of(scene_of(rig))
    rendered, render = [], Console.render
    monkeypatch.setattr(Console, "render", lambda *a, **k: rendered.append(1) or render(*a, **k))

    def renders(count):
        rendered.clear()
        gangs = [row.gangs[0].model_copy(update={"name": f"s-{n}"}) for n in range(count)]
        lines = list(screen.trees([row.model_copy(update={"gangs": gangs})], namespaces=False))
        assert lines[2 * count].startswith(f"└── s-{count - 1} ")
        assert lines[2 * count + 1].startswith("    └── ")
        return len(rendered)

    assert renders(3) >= renders(30) > 0


def test_phases_go_by_time_and_absent_ones_are_skipped(rig):
    rig.put(gang("s", 1))
    rig.converge()
    seconds = {"admitted": 1, "scheduled": 2, "devicesReady": 4, "computeDomainReady": 7}
    reached = {k: (rig.now + timedelta(seconds=v)).isoformat() for k, v in seconds.items()}
    rig.gang("s-0")["status"]["milestones"] = reached
    rig.advance(20)
    timeline = startup.of(scene_of(rig))
    assert [(p.name, p.seconds) for p in timeline.gangs[0].phases] == [
        ("admission", 1),
        ("scheduling", 1),
        ("devices", 2),
        ("domain quorum", 3),
        ("waiting", 13),
    ]
    assert "65%" in timeline.summary


def test_gangs_that_began_far_apart_are_drawn_from_their_own_starts(rig):
    for replicas in (1, 2):
        rig.put(gang("s", 1, replicas=replicas))
        rig.schedule()
        rig.advance(10)
        rig.converge()
        rig.advance(3600)
    scene = scene_of(rig)
    gangs = [line for line in screen.timeline(startup.of(scene)) if line.endswith("Running")]
    assert ["█" * drawing.AXIS in line for line in gangs] == [True, True]
    assert page.render(scene).count("left: 0.000%; width: 100.000%") == 2


def test_the_map_has_the_racks_or_else_the_nodes_of_the_set(short):
    short.cordon("rack-b-node-7", cordoned=False)
    short.converge()
    shown = [(r.name, r.used, len(r.slots)) for r in racks.of(scene_of(short)).racks]
    assert shown == [("rack-b", 12, 12), ("rack-a", 0, 4)]
    (only,) = racks.of(scene_of(short, without=["Node"])).racks
    assert only.used == 12


def test_a_set_with_no_status_still_has_reports(rig):
    rig.put(gang("s", 1))
    scene = scene_of(rig)
    assert "No pod has a node" in page.render(scene_of(rig, without=["Node"]))
    assert "No gang" in list(screen.timeline(startup.of(scene)))[-1]
    assert tree.of(scene).state == "Unknown"


@pytest.mark.parametrize(
    ("lease_age", "age", "hopeful"), [(1, 5, True), (1, 60, False), (None, 5, False)]
)
def test_a_new_set_without_a_status_is_not_taken_for_a_forgotten_one(rig, lease_age, age, hopeful):
    rig.put(gang("s", 2))
    rig.advance(age)
    assert ("One is running" in liveness.warning(scene_of(rig, lease_age=lease_age))) == hopeful


def settled(*bodies, refusal=None):
    rig = Rig(nodes=4)
    if refusal:
        rig.admit = lambda pod: refusal
    for body in bodies:
        rig.put(body)
    rig.settle()
    return rig


def timed_out(seconds):
    """The pod that the scheduler refused is gone, and so is what the scheduler wrote on it."""
    rig = refused("1 node(s) didn't match pod anti-affinity rules")
    rig.advance(301)
    rig.settle()
    rig.cordon("rack-node-1")
    rig.advance(seconds)
    rig.settle()
    return rig


def lost_label():
    rig = settled(gang("s", 2, 1, **packed("nvlink")))
    rig.converge()
    for node in rig.all("Node"):
        name = node["metadata"]["name"]
        rig.edit("Node", name, lambda n: n["metadata"]["labels"].pop("nvidia.com/gpu.clique"))
    rig.lose("s-0-w-1")
    rig.settle()
    return rig


def out_of_restarts(**fields):
    rig = settled(gang("s", 1, startupTimeout="1m", recovery={"maxRestarts": 0}, **fields))
    rig.schedule()
    rig.wait(61)
    return rig


SERVICE = {"kind": "Service", "metadata": {"name": "s-0"}, "spec": {}}
QUOTA = "exceeded quota: limit, requested: pods=1, used: pods=2, limited: pods=2"
# For each wait: how to bring it about, and what only the right diagnosis says.
WAITS = {
    "a taken name": (lambda: settled(SERVICE, gang("s", 1)), "kubectl delete service s-0"),
    "an unknown revision": (
        lambda: settled(gang("s", 1, spec=strategy(rollbackTo="s-gone"))),
        "rollout undo --clear",
    ),
    "a quota": (lambda: settled(gang("s", 3), refusal=QUOTA), "patch resourcequota limit"),
    "a quorum without nodes": (lambda: quorum(18), "17 of the 18 pods"),
    "a quorum without pods": (lambda: quorum(19), "Make rack again with 18 nodes"),
    "a lost label": (lost_label, "--label-columns=nvidia.com/gpu.clique"),
    "an unknown level": (lambda: settled(gang("s", 1, **packed("row"))), "Create the binding"),
    "a timeout in its backoff": (lambda: timed_out(1), "ruled out by podAntiAffinity"),
    "a timeout with no capacity": (lambda: timed_out(60), "ruled out by podAntiAffinity"),
    "replicas that are alike": (lambda: settled(gang("s", 5, replicas=3)), '"s-1", "s-2"]'),
    "no restarts left": (out_of_restarts, "allow 3 more restarts"),
    "a run that has failed": (
        lambda: out_of_restarts(spec={"completion": {}}, pod={"restartPolicy": "Never"}),
        "Create the set again",
    ),
}


def written_by_the_operator(scene):
    found = walk([scene.owner, scene.all("PodGang")])
    return [each for _, each in found if isinstance(each, dict)]


@pytest.mark.parametrize("wait", WAITS)
def test_rewording_the_messages_changes_no_diagnosis(wait):
    make, diagnosis = WAITS[wait]
    scene = scene_of(rig := make())
    before = json.dumps(explanation.explain(scene).to_json())
    assert diagnosis in before
    scene, originals = scene_of(rig), {}
    for index, each in enumerate(written_by_the_operator(scene)):
        if "message" in each:
            originals[f"<{index}>"], each["message"] = each["message"], f"<{index}>"
    after = json.dumps(explanation.explain(scene).to_json())
    assert after != before
    for stand_in, message in originals.items():
        after = after.replace(stand_in, json.dumps(message)[1:-1])
    assert after == before


@pytest.mark.parametrize("wait", WAITS)
def test_a_status_from_before_details_gets_general_advice(wait):
    rig = WAITS[wait][0]()
    scene = scene_of(rig)
    for each in written_by_the_operator(scene):
        each.pop("details", None)
    old, new = (explanation.explain(each).chains for each in (scene, scene_of(rig)))
    assert {c.links[-1].reason for c in old} == {c.links[-1].reason for c in new}
    assert old[0].links[-1].kind == new[0].links[-1].kind
    assert all(chain.remedies for chain in old)


@pytest.mark.parametrize("wait", WAITS)
def test_a_restarted_operator_does_not_write_the_details_again(wait):
    rig = WAITS[wait][0]()
    before = copy.deepcopy([rig.all("PodCliqueSet"), rig.all("PodGang")[:1]])
    rig.restart()
    rig.settle()
    assert [rig.all("PodCliqueSet"), rig.all("PodGang")[:1]] == before


def test_gangs_whose_pods_fail_differently_are_explained_apart(rig):
    rig.put(gang("s", 1, replicas=3))
    rig.schedule()
    for replica, reason in enumerate(["ImagePullBackOff", "CrashLoopBackOff", "ImagePullBackOff"]):
        break_container(rig, f"s-{replica}-w-0", {"waiting": {"reason": reason}})
    chains = explanation.explain(scene_of(rig)).chains
    assert [chain.links[-1].names for chain in chains] == [["s-0", "s-2"], ["s-1"]]


def test_details_are_bounded_and_name_nothing_of_another_namespace():
    rig = settled(gang("s", 1), refusal="no" * 5000)
    assert rig.gang("s-0")["status"]["details"] == {"componentMessage": "no" * 1024}
    shared = [{"name": "theirs", "namespace": "other", "scope": "AllReplicas"}]
    details = settled(gang("s", 1, resourceSharing=shared)).status("PodCliqueSet", "s")["details"]
    assert details == {"podGang": "s-0", "field": "spec.template.resourceSharing[0].name"}


def test_a_set_that_has_failed_for_good_still_names_the_gang():
    rig = WAITS["a run that has failed"][0]()
    assert rig.status("PodCliqueSet", "s")["details"] == {"podGang": "s-0"}


def test_it_says_when_the_autoscaler_is_asked_again():
    cloud = Cloud()
    cloud.put(gang("s", 2))
    cloud.settle()
    assert "has asked the autoscaler for nodes, in try 1 of 3" in chain_of(cloud).next[-1].text
    cloud.wait(1801)  # No nodes have come.
    step = chain_of(cloud).next[-1]
    assert step.text.endswith("gangop asks the autoscaler for nodes again.")
    cloud.wait((step.at - cloud.now).total_seconds() - 1)
    assert not cloud.requests()
    cloud.wait(1)
    assert cloud.requests()


def test_it_says_that_a_stranded_gang_moves_to_another_domain():
    rig = Rig(nodes=2)
    rig.put(gang("s", 2, **packed("nvlink")))
    rig.converge()
    rig.lose("s-0-w-0", with_node=True)
    assert any("to another nvlink domain" in step.text for step in chain_of(rig).next)
    rig.add_rack("other", 2)
    rig.wait(30)
    rig.converge()
    assert {pod["spec"]["nodeName"][:5] for pod in rig.pods()} == {"other"}
