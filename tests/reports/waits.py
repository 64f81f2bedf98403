"""Every reason to wait: how to bring it about, and what `gangop explain` must offer for it."""

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gangop.api.status import Reason as R
from gangop.backends import KUEUE, kueue
from gangop.kube.client import ApiError
from gangop.operator.queue.admission_loop import AdmissionLoop
from tests.builders import (
    NAMING,
    claim_template,
    claimer,
    clique,
    clique_set,
    compute_domain,
    gang,
    group,
    job,
    packed,
    pod_spec,
    segmented,
    strategy,
    topology_binding,
    version_of,
    versioned,
)
from tests.planning.children.test_volume_claims import stateful
from tests.reports.breakages import (
    OTHER,
    allow,
    attached,
    cordon,
    end_preflights,
    fail,
    kill_node,
    let_start,
    limit,
    never_start,
    nodes,
    one_more_node,
    refuse,
    set_status,
    squat,
    start,
    unready,
    with_preflight,
)
from tests.rule_builders import storage_class, volume
from tests.simulator.api import key
from tests.simulator.world import GPUS, NAMESPACE


class Wait(NamedTuple):
    reason: R
    make: Callable
    commands: Sequence[str]
    """How each remedy that has commands begins, in order."""
    why_none: str
    """Why the remedy cannot be a command."""
    given: Callable
    """Does what is left to the reader: the condition of a command, or the remedy in words."""


WAITS: dict[str, Wait] = {}


def cured(reason, *commands, given=lambda shell: None):
    return lambda make: WAITS.setdefault(make.__name__, Wait(reason, make, commands, "", given))


def no_command(reason, why, *, given=lambda shell: None):
    return lambda make: WAITS.setdefault(make.__name__, Wait(reason, make, (), why, given))


def applying(body):
    return lambda shell: shell.apply(body)


def without_quorums(shell):
    shell.controllers.domains_block = False


PASSES, NEEDS_NODES = "it ends by itself", "no command adds a node"
OWN_CODE = "the fault is in the user's program or image"
UNDO, PATCH = "gangop rollout undo --to-revision=", "kubectl patch pcs s --type=merge -p "
AGAIN, NON_BLOCKING = "kubectl get pcs s -o yaml", PATCH + """'{"spec":{"computeDomainMode":"""

# The spec, and the API server.


@no_command(R.INVALID_SPEC, "only the author knows the right value", given=applying(gang("s", 1)))
def a_cycle_in_the_start_order(shell):
    nodes(shell, 1)
    looped = clique("w", spec={"startsAfter": ["w"]})
    shell.apply(clique_set("s", looped, cliqueStartupType="CliqueStartupTypeExplicit"))


@cured(R.INVALID_SPEC, "gangop rollout undo --clear")
def an_unknown_revision(shell):
    nodes(shell, 1)
    shell.apply(gang("s", 1, spec=strategy(rollbackTo="s-gone")))


@cured(R.NAME_CONFLICT, "kubectl delete service s-0")
def a_taken_name(shell, **meta):
    nodes(shell, 1)
    spec = {"ports": [{"port": 80}]}
    shell.apply(
        {"kind": "Service", "metadata": {"name": "s-0", **meta}, "spec": spec}, gang("s", 1)
    )


@no_command(
    R.NAME_CONFLICT,
    "its controller would make the object again",
    given=lambda shell: shell.world.delete("services", "s-0"),
)
def a_name_that_a_controller_has(shell):
    owner = {"kind": "StatefulSet", "name": "db", "uid": "db", "controller": True}
    a_taken_name.make(shell, ownerReferences=[owner])


@no_command(R.WRITE_FAILED, "the cause is in a policy or a webhook", given=allow)
def a_refused_service(shell):
    nodes(shell, 1)
    refuse(shell, "services", lambda body: "no Services here")
    shell.apply(gang("s", 1))


@cured(R.POD_CREATION_FAILED, "kubectl patch resourcequota count")
def two_quotas_and_unlike_pods(shell):
    nodes(shell, 3)
    limit(shell, gpus={"requests.nvidia.com/gpu": "0"}, count={"pods": "2"})
    small, large = clique("a", pod=pod_spec(1)), clique("b", 2, pod=pod_spec(4))
    shell.apply(clique_set("s", small, large))


@cured(R.POD_CREATION_FAILED, "kubectl create serviceaccount robot")
def a_missing_account(shell):
    nodes(shell, 1)
    said = 'serviceaccount "robot" not found'
    refuse(shell, "pods", lambda _: not shell.api.all("serviceaccounts") and said)
    shell.apply(gang("s", 1, pod={"serviceAccountName": "robot"}))


@cured(R.POD_CREATION_FAILED, "kubectl create priorityclass p0")
def a_missing_priority_class(shell):
    nodes(shell, 1)
    said = "no PriorityClass with name p0 was found"
    refuse(shell, "pods", lambda _: not shell.api.all("priorityclasses") and said)
    shell.apply(gang("s", 1, priorityClassName="p0"))


@no_command(R.POD_CREATION_FAILED, "only the author can make the pod meet a policy", given=allow)
def a_policy(shell):
    nodes(shell, 1)
    refuse(shell, "pods", lambda body: "violates PodSecurity")
    shell.apply(gang("s", 1))


@no_command(
    R.FEATURE_UNAVAILABLE,
    "it takes the cluster's administrator",
    given=lambda shell: shell.world.taps.clear(),
)
def a_missing_permission(shell):
    async def forbid(method, path, body):
        if path.endswith("/deviceclasses"):
            raise ApiError(403, "Forbidden", "deviceclasses is forbidden")

    nodes(shell, 1, gpus=1, plugin=0)
    shell.world.taps.append(forbid)
    shell.apply(claim_template("gpu"), clique_set("s", clique("w", pod=pod_spec(claims=["gpu"]))))


@cured(R.SUSPENDED, "gangop resume s")
def suspension(shell):
    nodes(shell, 1)
    shell.apply(gang("s", 1, spec={"suspend": True}))


@no_command(R.CREATING_PODS, PASSES)
def a_slow_webhook(shell):
    async def webhook(method, path, body):
        await asyncio.sleep(20 if method == "POST" and path.endswith("/pods") else 0)

    nodes(shell, 1)
    shell.world.taps.append(webhook)
    shell.apply(gang("s", 1))


@no_command(R.WAITING_FOR_ADMISSION, PASSES)
def a_busy_queue(shell):
    async def later(self, **options):
        await asyncio.sleep(20)
        return await one_round(self, **options)

    nodes(shell, 1, gpus=1, plugin=0)
    one_round = AdmissionLoop._round
    shell.patch.setattr(AdmissionLoop, "_round", later)
    shell.apply(clique_set("s", clique("w", devices={"gpu": {"deviceClassName": GPUS}})))


# Failures, and the end of a run.


@cured(R.DEADLINE_EXCEEDED, PATCH + """'{"spec":{"completion":{"deadline":"4m"}}}'""")
def a_deadline(shell):
    body = job("s", 1)
    body["spec"]["completion"] = {"deadline": "2m", "cleanupAfter": "1h"}
    start(shell, 1, body)


FATAL = {"rules": [{"exitCodes": [42], "action": "Fail"}]}


@cured(R.FAILED_BY_RULE, "gangop rollout restart s")
def a_fatal_exit_of_a_service(shell):
    start(shell, 2, gang("s", 2, recovery=FATAL))
    fail(shell, "s-0-w-0", 42)


@cured(R.FAILED_BY_RULE, AGAIN)
def a_fatal_exit_of_a_run(shell):
    start(shell, 2, job("s", 2, recovery=FATAL))
    fail(shell, "s-0-w-0", 42)


@cured(R.RESTARTS_EXHAUSTED, PATCH + """'{"spec":{"template":{"recovery":{"maxRestarts":3""")
def a_service_with_no_restarts_left(shell):
    start(shell, 2, gang("s", 2, recovery={"maxRestarts": 0, "onMemberLoss": "RestartGang"}))
    fail(shell, "s-0-w-0")


@cured(R.RESTARTS_EXHAUSTED, AGAIN)
def a_run_with_no_restarts_left(shell):
    start(shell, 2, job("s", 2, recovery={"maxRestarts": 0}))
    fail(shell, "s-0-w-0")


@no_command(R.MEMBER_LOST, OWN_CODE)
def a_rank_that_keeps_failing(shell):
    start(shell, 2, job("s", 2))
    for _ in range(3):
        shell.until(shell.is_up)
        fail(shell, "s-0-w-0")
        shell.wait(6)


@no_command(R.REPLACING_FAILED_POD, OWN_CODE)
def a_pod_that_keeps_ending(shell):
    start(shell, 2, gang("s", 2, 1))
    for _ in range(6):
        shell.until(lambda: len(shell.world.ready("s-")) == 2)
        fail(shell, "s-0-w-1")


@cured(R.STARTUP_TIMEOUT, PATCH + """'{"spec":{"template":{"startupTimeout":"2m"}}}'""")
def a_model_that_loads_slowly(shell):
    loaded, timed = set(), set()

    def is_loading(pod):
        if (uid := pod["metadata"]["uid"]) not in timed:
            timed.add(uid)
            asyncio.get_running_loop().call_later(90, finish, uid)
        return uid not in loaded

    def finish(uid):
        loaded.add(uid)
        shell.controllers.wake()

    nodes(shell, 1)
    never_start(shell, is_loading)
    shell.apply(gang("s", 1, startupTimeout="1m"))
    shell.wait(100)


@no_command(R.WAITING_FOR_READINESS, OWN_CODE, given=let_start)
def an_image_that_cannot_be_pulled(shell):
    nodes(shell, 1)
    never_start(shell, trouble="ImagePullBackOff")
    shell.apply(gang("s", 1, startupTimeout="1m"))
    shell.wait(100)


@no_command(R.STARTUP_TIMEOUT, "more time would not get the image pulled", given=let_start)
def a_timeout_after_failed_pulls(shell):
    an_image_that_cannot_be_pulled.make(shell)
    about = {"kind": "Pod", **{k: shell.pod("s-0-w-0")["metadata"][k] for k in ("name", "uid")}}
    event = {"metadata": {"name": "pull"}, "involvedObject": about, "reason": "Failed"}
    shell.api.create("events", event, NAMESPACE)


@cured(R.WAITING_FOR_READINESS, "kubectl cordon n0")
def a_node_on_which_pods_crash(shell):
    nodes(shell, 3)
    never_start(shell, lambda pod: pod["spec"]["nodeName"] == "n0", "CrashLoopBackOff")
    shell.apply(gang("s", 2))
    shell.wait(10)


@no_command(R.WAITING_FOR_STARTUP_ORDER, OWN_CODE, given=let_start)
def a_leader_that_crashes(shell):
    nodes(shell, 1)
    never_start(shell, lambda pod: "-a-" in key(pod)[1], "CrashLoopBackOff")
    order = "CliqueStartupTypeInOrder"
    shell.apply(clique_set("s", clique("a"), clique("b"), cliqueStartupType=order))


@cured(R.WAITING_FOR_CONTAINERS, PATCH + """'{"spec":{"completion":{"containers":["main"]""")
def a_proxy_that_never_ends(shell):
    body = job("s", 1)
    spec = body["spec"]["template"]["cliques"][0]["spec"]["podSpec"]
    spec["containers"].append({"name": "proxy", "image": "proxy"})
    start(shell, 1, body)
    never_start(shell)
    states = {"main": {"terminated": {"exitCode": 0}}, "proxy": {"running": {}}}
    containers = [{"name": name, "state": state} for name, state in states.items()]
    containers[1]["ready"] = True
    set_status(shell, shell.pod("s-0-w-0"), containerStatuses=containers)
    unready(shell, shell.pod("s-0-w-0"))


@no_command(R.COMPLETED, "nothing is wrong")
def a_run_that_has_succeeded(shell):
    start(shell, 1, job("s", 1))
    set_status(shell, shell.pod("s-0-w-0"), phase="Succeeded", conditions=[])


# Nodes that die, and pods that stay.


@cured(R.MIN_AVAILABLE_BREACHED, "kubectl cordon n0")
def a_dead_node_and_a_free_one(shell):
    start(shell, 3, gang("s", 2))
    kill_node(shell, "s-0-w-0")


@no_command(R.MIN_AVAILABLE_BREACHED, NEEDS_NODES, given=one_more_node)
def a_dead_node_and_no_other(shell):
    start(shell, 2, gang("s", 2, recovery={"nodeLostAfter": "1m"}))
    kill_node(shell, "s-0-w-0")


@no_command(R.INSUFFICIENT_CAPACITY, "a model cannot do with fewer ranks", given=one_more_node)
def two_ranks_and_one_node_left(shell):
    start(shell, 2, gang("s", 2))
    kill_node(shell, "s-0-w-0", evicted=True)


@no_command(R.WAITING_FOR_TERMINATION, "gangop stops waiting for them")
def old_pods_on_a_dead_node(shell):
    start(shell, 3, job("s", 2))
    kill_node(shell, "s-0-w-0", evicted=True)
    shell.wait(45)


@cured(R.WAITING_FOR_CLAIMS, "kubectl taint node n0 node.kubernetes.io/out-of-service=")
def a_volume_on_a_dead_node(shell):
    claim, disk = "data-s-0-w-0", volume("disk", "any")
    disk["spec"]["claimRef"] = {"namespace": NAMESPACE, "name": claim}
    shell.api.create("persistentvolumes", disk)
    shell.apply(storage_class("any", "disk.example.com"))
    start(shell, 2, clique_set("s", stateful("w", 1)))
    meta = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    bound = {"metadata": meta, "spec": {"volumeName": "disk"}, "status": {"phase": "Bound"}}
    shell.change("persistentvolumeclaims", claim, bound)
    kill_node(shell, "s-0-w-0", evicted=True)


@cured(R.DRAIN_DEFERRED, "kubectl uncordon n0")
def a_drain_with_nowhere_to_go(shell):
    start(shell, 2, gang("s", 2, spec={"disruptionBudget": {"onDrain": "MoveGang"}}))
    cordon(shell, "n0")


@cured(R.WAITING_FOR_SPARES, PATCH + """'{"spec":{"template":{"recovery":{"spares":0}}}}'""")
def one_spare_for_two_gangs(shell):
    start(shell, 3, gang("s", 1, replicas=2, recovery={"spares": 2}))


# Capacity.


@cured(R.INSUFFICIENT_CAPACITY, "kubectl uncordon n1")
def a_cordoned_node(shell):
    nodes(shell, 2)
    cordon(shell, "n1")
    shell.apply(gang("s", 2))


@cured(R.INSUFFICIENT_CAPACITY, "kubectl taint node n1 repair:NoSchedule-")
def a_tainted_node(shell):
    nodes(shell, 2)
    shell.change("nodes", "n1", {"spec": {"taints": [{"key": "repair", "effect": "NoSchedule"}]}})
    shell.apply(gang("s", 2))


def held(shell, kind):
    nodes(shell, 2)
    squat(shell, "n0", kind)
    shell.apply(gang("s", 2))


@cured(R.INSUFFICIENT_CAPACITY, "kubectl delete pod on-n0 -n other")
def a_bare_pod_in_the_way(shell):
    held(shell, None)


@cured(R.INSUFFICIENT_CAPACITY, "kubectl scale deployment web --replicas=0 -n other")
def a_deployment_in_the_way(shell):
    held(shell, "Deployment")


@cured(R.INSUFFICIENT_CAPACITY, "kubectl patch job web")
def a_job_in_the_way(shell):
    held(shell, "Job")


@cured(R.INSUFFICIENT_CAPACITY, "gangop suspend t -n other")
def another_set_that_has_the_devices(shell):
    nodes(shell, 2, gpus=1, plugin=0)
    member = clique("w", 2, devices={"gpu": {"deviceClassName": GPUS}})
    shell.apply(clique_set("t", member), namespace=OTHER)
    shell.wait(10)
    shell.apply(clique_set("s", member))


@cured(R.INSUFFICIENT_CAPACITY, "kubectl uncordon n0 n1 n2 n3")
def an_older_gang_that_would_take_the_first_nodes(shell):
    nodes(shell, 4)
    cordon(shell, "n0", "n1", "n2", "n3")
    shell.apply(gang("t", 2))
    shell.wait(10)
    shell.apply(gang("s", 2))


@no_command(R.INSUFFICIENT_CAPACITY, NEEDS_NODES, given=lambda shell: nodes(shell, 4, "big"))
def one_cordoned_node_and_two_groups_that_lack_one_each(shell):
    nodes(shell, 2, "a")
    nodes(shell, 1, "b")
    nodes(shell, 1, "c")
    cordon(shell, "a1")
    groups = [group("g", ["w"], 2, 2, **packed("nvlink"))]
    shell.apply(clique_set("s", clique("w", 2, pod=pod_spec(4)), groups=groups))


@cured(R.INSUFFICIENT_CAPACITY, "kubectl uncordon a0 b0")
def two_segments_that_lack_a_node_each(shell):
    for rack in "ab":
        nodes(shell, 2, rack)
    cordon(shell, "a0", "b0")
    shell.apply(segmented("s", 4, size=2))


@cured(R.INSUFFICIENT_CAPACITY, "kubectl scale pcsg/s-0-g --replicas=2")
def too_many_group_replicas(shell):
    nodes(shell, 2)
    shell.apply(clique_set("s", clique("w", pod=pod_spec(4)), groups=[group("g", ["w"], 4)]))


@cured(R.INSUFFICIENT_CAPACITY, "kubectl scale pclq/s-0-w --replicas=2")
def too_many_pods_above_the_minimum(shell):
    nodes(shell, 2)
    shell.apply(gang("s", 4, 1))


@cured(R.INSUFFICIENT_CAPACITY, "kubectl scale pcs/s --replicas=2")
def too_many_set_replicas(shell):
    nodes(shell, 2)
    shell.apply(gang("s", 1, replicas=3))


@cured(R.WAITING_FOR_BASE_GANG, "kubectl uncordon n0")
def a_base_gang_with_no_room(shell):
    nodes(shell, 1)
    cordon(shell, "n0")
    shell.apply(clique_set("s", clique("w", pod=pod_spec(1)), groups=[group("g", ["w"], 2)]))


@no_command(R.PREEMPTED, "work of a higher priority is not to be stopped", given=one_more_node)
def a_higher_priority(shell):
    start(shell, 1, gang("s", 1))
    shell.apply(gang("t", 1, priorityClassName="p9"))
    shell.wait(20)


@no_command(R.WAITING_FOR_PREEMPTION, PASSES)
def a_victim_that_takes_its_time(shell):
    nodes(shell, 1)
    shell.controllers.stop_seconds = 30, 30
    squat(shell, "n0")
    shell.apply(gang("s", 1, priorityClassName="p9"))


@cured(R.PLACEMENT_LOST, "kubectl uncordon n0")
def a_node_that_closes_before_the_pod_binds(shell):
    nodes(shell, 1)
    shell.controllers.refusing.add("n0")
    shell.apply(gang("s", 1))
    shell.wait(5)
    cordon(shell, "n0")
    shell.controllers.refusing.clear()
    shell.wait(5)


@no_command(
    R.WAITING_FOR_RESERVATION,
    "no command adds a GPU",
    given=lambda shell: shell.world.add_node("new", 1),
)
def a_share_with_no_gpu_left(shell):
    nodes(shell, 1, gpus=1, plugin=0)
    for name in "ts":
        shell.apply(clique_set(name, clique("w", gpuShare={"fraction": 0.7})))
        shell.wait(10)


@cured(R.WAITING_FOR_SCHEDULER, "kubectl uncordon n0")
def a_cordoned_node_that_only_the_scheduler_sees(shell):
    nodes(shell, 1)
    cordon(shell, "n0")
    shell.apply(gang("s", 1, spec={"admission": "Optimistic"}))


def unrefuse(shell):
    shell.controllers.refusing.clear()
    shell.controllers.wake()


@no_command(R.WAITING_FOR_SCHEDULER, "only the scheduler knows what it needs", given=unrefuse)
def a_scheduler_that_refuses(shell):
    nodes(shell, 1)
    shell.controllers.refusing.add("n0")
    shell.apply(gang("s", 1))


@no_command(R.SCHEDULING_TIMEOUT, "more time would not change its mind", given=unrefuse)
def a_scheduler_that_keeps_refusing(shell):
    a_scheduler_that_refuses.make(shell)
    shell.wait(600)


@cured(R.WAITING_FOR_SCHEDULING_GATE, "kubectl patch pod s-0-w-0")
def a_gate_that_no_one_lifts(shell):
    nodes(shell, 2)
    shell.apply(gang("s", 2, pod={"schedulingGates": [{"name": "example.com/hold"}]}))


@cured(R.EVICTED_BY_KUEUE, "gangop suspend s")
def a_deactivated_workload(shell):
    shell.api.create("customresourcedefinitions", {"metadata": {"name": KUEUE.api.name}})
    body = gang("s", 1)
    body["metadata"]["labels"] = {kueue.QUEUE_LABEL: "q"}
    start(shell, 1, body)
    meta = shell.pod("s-0-w-0")["metadata"]
    name, marks = meta["labels"][kueue.GROUP_LABEL], meta["annotations"]
    head = {"name": name, "annotations": {"kueue.x-k8s.io/is-group-workload": "true"}}
    spec = {"active": False, "podSets": [{"name": marks[kueue.ROLE], "count": 1}]}
    shell.api.create("workloads", {"metadata": head, "spec": spec}, NAMESPACE)
    evicted = {"type": "Evicted", "status": "True", "reason": "Deactivated", "message": "stop"}
    shell.change("workloads", name, {"status": {"conditions": [evicted]}})
    shell.world.delete("pods", meta["name"])


# Claims, devices, domains and topology.


@no_command(
    R.WAITING_FOR_CLAIM_TEMPLATE,
    "only the author knows what it should claim",
    given=applying(compute_domain("rack", 2)),
)
def a_missing_template(shell):
    nodes(shell, 2)
    shell.apply(claimer("s", 2))


@no_command(
    R.WAITING_FOR_CLAIMS,
    "only the author knows what it should claim",
    given=applying(
        {"kind": "ResourceClaim", "metadata": {"name": "mine"}} | claim_template("mine")["spec"]
    ),
)
def a_missing_claim(shell):
    nodes(shell, 1, gpus=1, plugin=0)
    shell.apply(clique_set("s", clique("w", pod=pod_spec(**NAMING["ResourceClaim"]))))


@cured(
    R.COMPUTE_DOMAIN_UNSATISFIABLE,
    "kubectl delete computedomain rack",
    NON_BLOCKING,
    given=without_quorums,
)
def a_domain_that_is_too_large(shell):
    nodes(shell, 3)
    shell.apply(compute_domain("rack", 3), claimer("s", 2))


@cured(
    R.COMPUTE_DOMAIN_FULL,
    "kubectl scale pcsg/s-0-g --replicas=2",
    NON_BLOCKING,
    given=without_quorums,
)
def a_domain_that_is_full(shell):
    shell.apply(compute_domain("rack", 2))
    start(shell, 3, claimer("s", 1, groups=[group("g", ["a"], 2)]))
    shell.change("podcliquescalinggroups", "s-0-g", {"spec": {"replicas": 3}})


@cured(
    R.COMPUTE_DOMAIN_RESIZED,
    "gangop suspend s",
    NON_BLOCKING,
    "kubectl scale pclq/s-0-w --replicas=2",
    given=without_quorums,
)
def a_managed_domain_that_has_grown(shell):
    start(shell, 3, gang("s", 2, 2, computeDomain={}))
    shell.change("podcliques", "s-0-w", {"spec": {"replicas": 3}})


@no_command(
    R.WAITING_FOR_COMPUTE_DOMAIN,
    "the fault is in NVIDIA's driver",
    given=lambda shell: (vars(shell.controllers).pop("_drive"), shell.controllers.wake()),
)
def a_driver_that_is_down(shell):
    nodes(shell, 2)
    shell.controllers._drive = lambda domain: None
    shell.apply(gang("s", 2, computeDomain={}))


@no_command(
    R.TOPOLOGY_UNAVAILABLE,
    "only the administrator knows the nodes' labels",
    given=lambda shell: shell.api.create(
        "clustertopologybindings", topology_binding("floor", row="sandbox.gangop.io/rack")
    ),
)
def an_unknown_level(shell):
    nodes(shell, 1)
    shell.apply(gang("s", 1, **packed("row", topology="floor")))


@no_command(
    R.WAITING_FOR_DEVICES,
    "the fault is in the devices' driver",
    given=lambda shell: vars(shell.fabric).pop("_attach"),
)
def devices_that_are_never_attached(shell):
    shell.fabric = attached(shell, timeout="2m")
    shell.fabric._attach = lambda claim: None


@no_command(R.DEVICE_BINDING_FAILED, "the fault is in the devices' driver")
def a_device_that_fails(shell):
    attached(shell).failures = 1


@no_command(R.WAITING_FOR_PREFLIGHT, "only its log says what is wrong", given=end_preflights)
def a_preflight_that_hangs(shell):
    with_preflight(shell)


@no_command(R.PREFLIGHT_FAILED, "only its log says what is wrong", given=end_preflights)
def a_preflight_that_fails(shell):
    with_preflight(shell)
    for _ in range(2):  # The first failure has no backoff.
        end_preflights(shell, 1)
        shell.wait(2)


# Rollouts, and scaling in.


def service(version, replicas=2, gpus=4, template=None, **fields):
    member, groups = clique("w", pod=versioned(version, gpus=gpus)), [group("g", ["w"], replicas)]
    return clique_set("s", member, groups=groups, spec=strategy(**fields), **(template or {}))


def is_second(pod):
    return version_of(pod) == "2"


@cured(R.ROLLING_UPDATE, UNDO)
def a_new_revision_that_crashes(shell, **fields):
    start(shell, 2, service(1, **fields))
    never_start(shell, is_second, "CrashLoopBackOff")
    shell.apply(service(2, **fields))
    shell.wait(20)


@cured(R.ROLLOUT_STALLED, UNDO)
def a_new_revision_that_crashes_past_its_deadline(shell):
    a_new_revision_that_crashes.make(shell, progressDeadline="1m")


@cured(R.WAITING_FOR_READINESS, UNDO)
def a_new_revision_that_crashes_in_a_paused_rollout(shell):
    a_new_revision_that_crashes.make(shell)
    shell.apply(service(2, paused=True))
    shell.wait(5)


@cured(R.RESTARTS_EXHAUSTED, UNDO, PATCH, given=let_start)
def a_new_revision_that_uses_up_the_restarts(shell):
    template = {"startupTimeout": "1m", "recovery": {"maxRestarts": 0}}
    start(shell, 1, service(1, 1, template=template))
    never_start(shell, is_second, "CrashLoopBackOff")
    shell.apply(service(2, 1, template=template))


@cured(R.ROLLOUT_STALLED, UNDO)
def a_new_revision_that_no_node_can_take(shell):
    start(shell, 2, service(1))
    shell.apply(service(2, gpus=8))


SURGE = {"maxSurge": 1, "maxUnavailable": 0}


def two_roles(gpus):
    """Prefill and decode, each with a replica that fills a rack of the pool."""
    pod = versioned(gpus, gpus=gpus, nodeSelector={"pool": "pd"})
    groups = [group(name, [f"{name}w"], **packed("nvlink")) for name in "pd"]
    members = (clique(f"{name}w", 2, pod=pod) for name in "pd")
    return clique_set("s", *members, groups=groups, spec=strategy(**SURGE))


@cured(R.INSUFFICIENT_CAPACITY, UNDO)
def pods_that_outgrow_the_nodes_of_their_pool(shell):
    nodes(shell, 3, "elsewhere")
    for rack in "pd":
        nodes(shell, 2, rack, labels={"pool": "pd"})
    start(shell, 0, two_roles(4))
    shell.apply(two_roles(8))
    shell.wait(10)


@cured(R.ROLLING_UPDATE, PATCH + """'{"spec":{"updateStrategy":{"maxSurge":0,""", UNDO)
def a_surge_with_no_capacity(shell):
    start(shell, 4, service(1, 4, **SURGE))
    shell.apply(service(2, 4, **SURGE))
    shell.wait(10)


@cured(R.ROLLING_UPDATE, PATCH + """'{"spec":{"updateStrategy":{"maxSurge":0,""", UNDO)
def a_surge_pod_with_no_capacity(shell):
    bodies = [
        clique_set("s", clique("w", 2, 1, pod=versioned(n)), spec=strategy(**SURGE)) for n in (1, 2)
    ]
    start(shell, 2, bodies[0])
    shell.apply(bodies[1])
    shell.wait(10)


def probed(version):
    """Two models, each with one copy."""
    pod = versioned(version)
    pod["containers"][0]["readinessProbe"] = {"tcpSocket": {"port": 8000}}
    members = (clique(name, pod=pod) for name in "pd")
    return clique_set("s", *members, groups=[group(f"g{name}", [name]) for name in "pd"])


@cured(R.ROLLING_UPDATE, UNDO)
def an_extra_copy_that_crashes_while_another_waits_for_its_node(shell):
    start(shell, 3, probed(1))
    never_start(shell, is_second, "CrashLoopBackOff")
    shell.apply(probed(2))
    shell.wait(20)


@no_command(R.ROLLING_UPDATE, PASSES)
def extra_copies_on_a_full_cluster(shell):
    start(shell, 2, probed(1))
    shell.apply(probed(2))
    shell.wait(5)


@cured(R.ROLLING_UPDATE, UNDO)
def a_surge_that_no_node_can_take(shell):
    start(shell, 3, service(1, **SURGE))
    shell.apply(service(2, gpus=8, **SURGE))
    shell.wait(10)


@no_command(R.ROLLING_UPDATE, PASSES)
def a_rollout_whose_old_pods_take_their_time(shell):
    start(shell, 2, service(1))
    shell.controllers.stop_seconds = 30, 30
    shell.apply(service(2))
    shell.wait(5)


@cured(R.ROLLOUT_PAUSED, "gangop rollout resume s")
def a_paused_rollout(shell):
    start(shell, 2, service(1))
    shell.apply(service(2, paused=True))


@cured(R.ROLLOUT_PAUSED, "gangop rollout undo --clear s")
def a_rollback_with_a_corrected_template(shell):
    a_new_revision_that_crashes.make(shell)
    shell.run(f"gangop rollout undo s -n {NAMESPACE}")
    shell.until(shell.is_up)
    shell.change("podcliquesets", "s", {"spec": {"template": service(3)["spec"]["template"]}})
    shell.wait(5)


@no_command(R.SCALE_IN_DEFERRED, OWN_CODE, given=let_start)
def a_surge_that_stands_in_for_a_broken_replica(shell):
    start(shell, 2, service(1, 1, **SURGE))
    never_start(shell, lambda pod: is_second(pod) and "-g-0-" in key(pod)[1], "CrashLoopBackOff")
    shell.apply(service(2, 1, **SURGE))
    shell.wait(20)
    shell.apply(service(2, 1, type="OnDelete"))
