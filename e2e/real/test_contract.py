"""Holds the simulated kubelet to the real one: the same pod on each must read the same."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.cluster import until
from e2e.real.view import container_status, state
from e2e.real.workloads import BUSYBOX, OBEDIENT, container, shell
from gangop.api import names
from gangop.kube import resources
from gangop.kube.client import MERGE_PATCH
from gangop.operator.cache import container_exits, pod_status
from gangop.planning.spec.barriers import with_barrier
from gangop.sandbox import nodes, simulators
from gangop.sandbox.kubelet import BEHAVIOR, EXIT, PREFLIGHT, START_SECONDS
from gangop.sandbox.world import timestamp
from tests.builders import is_ready, plain_pod

LOGS = {"terminationMessagePolicy": "FallbackToLogsOnError"}
SIMULATED = "e2e.gangop.io/simulated"


def reading(pod):
    """What gangop makes of a pod, and the fields that it makes it of."""
    status = pod["status"]
    conditions = {each["type"]: each for each in status.get("conditions", ())}

    def plain(given):
        # Ids and a back-off's text are each kubelet's own. Of a time, only that it is there.
        return {
            kind: {k: k.endswith("At") or v for k, v in fields.items() if k not in left_out(kind)}
            for kind, fields in given.items()
        }

    def left_out(kind):
        return "containerID", *["message"] * (kind == "waiting")

    restarts = sum(each["restartCount"] for each in pod_status.containers(status))
    unproven = not is_ready(pod) and not restarts
    exits = container_exits.read(pod["spec"], status)
    return {
        "phase": status["phase"],
        "ready": is_ready(pod),
        "trouble": pod_status.trouble(status, conditions),
        "exit code": next((each.code for each in exits if each.code), None),
        "exits": [each._replace(at=each.at is not None) for each in exits],
        "unfinished": container_exits.unfinished(pod["spec"], status),
        "rejected": pod_status.is_rejected(status),
        "preflight": pod_status.preflight(pod["spec"], status),
        "never ready": unproven and pod_status.was_never_ready(status, conditions),
        "begun": pod_status.has_begun(status),
        "disrupted": pod_status.disruption(conditions),
        "containers": {
            c["name"]: (
                c["ready"],
                c["restartCount"] > 0,
                *map(plain, (c["state"], c["lastState"])),
            )
            for c in pod_status.containers(status)
        },
    }


@pytest.fixture
def simulator(loop, client):
    task = loop.start(simulators.simulate(client, "none", 0))
    yield
    assert not task.done(), task.exception()
    task.cancel()


@pytest.fixture
def simulated_node(cluster, simulator):
    node = nodes.node(cluster.namespace, cluster.namespace, gpus=0)
    node["spec"] = {"taints": [{"key": SIMULATED, "effect": "NoSchedule"}]}
    cluster.create(node)
    path = resources.NODES.path("", cluster.namespace, "status")

    async def beat():
        """This cluster would take a silent node for lost."""
        while True:
            ready = node["status"]["conditions"][0] | {"lastHeartbeatTime": timestamp()}
            await cluster.client.patch(path, {"status": {"conditions": [ready]}}, MERGE_PATCH)
            await asyncio.sleep(2)

    heart = cluster.loop.start(beat())
    yield cluster.namespace
    heart.cancel()


class Twins:
    """One podSpec, on a real node and on a simulated one."""

    def __init__(self, cluster, name, spec, **knobs):
        self._cluster, self.real, self.simulated = cluster, f"{name}-real", f"{name}-simulated"
        self._reached = {self.real: 0, self.simulated: 0}
        cluster.create(plain_pod(self.real, **spec))
        there = {"nodeSelector": {nodes.RACK: cluster.namespace}}
        there["tolerations"] = [{"key": SIMULATED, "operator": "Exists"}]
        twin = plain_pod(self.simulated, **spec | there)
        twin["metadata"]["annotations"] = knobs
        cluster.create(twin)

    def reach(self, name, holds):
        def found():
            history = self._cluster.history
            for position in range(self._reached[name], len(history)):
                self._reached[name] = position
                if history[position]["metadata"]["name"] == name and holds(history[position]):
                    return history[position]
            return None

        return until(found, f"a state of {name}")

    def agree(self, holds):
        """At the next moment at which each is in such a state. Returns that reading."""
        real, simulated = (reading(self.reach(n, holds)) for n in (self.real, self.simulated))
        assert simulated == real
        return real

    def end(self, code, words="", container="main"):
        self._cluster.end(self._cluster.get("Pod", self.real), code, words, container)
        self.steer({EXIT + container: f"{code} {words}"})

    def steer(self, knobs):
        self._cluster.annotate("Pod", self.simulated, knobs)

    def delete(self):
        for name in self.real, self.simulated:
            self._cluster.delete("Pod", name)


def in_phase(phase):
    return lambda pod: pod["status"]["phase"] == phase


def obedient(name="main", **fields):
    return container(OBEDIENT, name, **fields)


def never(*containers, **fields):
    return {"containers": list(containers), "restartPolicy": "Never", **fields}


def a_container_is_being_created(twins, cluster):
    pair = twins(shell(), **{START_SECONDS: "3600"})
    assert not pair.agree(lambda pod: state(pod, "waiting"))["begun"]


def a_rank_fails(twins, cluster):
    pair = twins(never(obedient(**LOGS)))
    pair.agree(is_ready)
    pair.end(42, "out of memory")
    assert pair.agree(in_phase("Failed"))["trouble"].endswith("exit code 42, out of memory")


def last_words_are_lost_by_default(twins, cluster):
    pair = twins(never(obedient()))
    pair.agree(is_ready)
    pair.end(1, "unheard")
    assert pair.agree(in_phase("Failed"))["trouble"].endswith("exit code 1")


def a_rank_succeeds_beside_a_sidecar(twins, cluster):
    pair = twins(never(obedient(**LOGS), initContainers=[obedient("log", restartPolicy="Always")]))
    pair.agree(is_ready)
    pair.end(0, "done")
    pair.agree(in_phase("Succeeded"))


def a_rank_ends_beside_a_proxy(twins, cluster):
    pair = twins(never(obedient(**LOGS), obedient("proxy")))
    pair.agree(is_ready)
    pair.end(1, "bad batch")
    assert pair.agree(lambda pod: state(pod, "terminated"))["phase"] == "Running"
    pair.end(0, container="proxy")
    pair.agree(in_phase("Failed"))


def the_kubelet_restarts_a_container(twins, cluster, tries=3):
    pair = twins({"containers": [obedient(**LOGS)], "restartPolicy": "OnFailure"})
    pair.agree(is_ready)
    pair.end(7, "again")

    def restarted(pod):
        return is_ready(pod) and container_status(pod)["restartCount"]

    # Once a minute the kubelet collects dead containers. In mid-restart that loses lastState.
    if tries > 1 and not container_status(pair.reach(pair.real, restarted))["lastState"]:
        the_kubelet_restarts_a_container(twins, cluster, tries - 1)
    else:
        assert pair.agree(restarted)["exit code"] == 7


def a_container_keeps_crashing(twins, cluster):
    pair = twins(shell("exit 1"), **{BEHAVIOR: "crash"})

    def backs_off(pod):
        return (state(pod, "waiting") or {}).get("reason") == "CrashLoopBackOff"

    # Left alone, the real one shows `terminated` for most of each back-off.
    until(lambda: backs_off(cluster.nudge(cluster.get("Pod", pair.real))), "a back-off")
    pair.agree(backs_off)


def a_probe_passes_late_and_then_fails(twins, cluster):
    pair = twins(shell(ready="test -e /tmp/go"), **{BEHAVIOR: "unready"})
    assert pair.agree(in_phase("Running"))["never ready"]
    cluster.execute(cluster.get("Pod", pair.real), "touch /tmp/go")
    pair.steer({BEHAVIOR: None})
    pair.agree(is_ready)
    cluster.execute(cluster.get("Pod", pair.real), "rm /tmp/go")
    pair.steer({BEHAVIOR: "unready"})
    assert not pair.agree(lambda pod: not is_ready(pod))["never ready"]


def a_barrier_holds_and_opens(twins, cluster):
    pair = twins(with_barrier(shell(), BUSYBOX, names.BARRIER, names.RELEASED))
    assert pair.agree(lambda pod: state(pod, "running", names.BARRIER))["begun"]
    for name in pair.real, pair.simulated:
        cluster.annotate("Pod", name, {names.RELEASED: "true"})
    pair.agree(is_ready)


def a_preflight_fails(twins, cluster):
    check = container("printf 'simulated failure' >/dev/termination-log; exit 1", names.PREFLIGHT)
    final = twins(never(container(), initContainers=[check]), **{PREFLIGHT: "fail"})
    retried = twins(shell(initContainers=[check]), **{PREFLIGHT: "fail"})
    assert final.agree(in_phase("Failed"))["preflight"] == "exit code 1, simulated failure"
    # The real kubelet may have retried it before it first reports, so only the verdict is the same.
    for name in retried.real, retried.simulated:
        pod = retried.reach(name, lambda pod: state(pod, "terminated", names.PREFLIGHT))
        seen = reading(pod)
        assert (seen["phase"], seen["preflight"]) == ("Pending", "exit code 1, simulated failure")


def a_deleted_pod_ends(twins, cluster):
    deaf = shell("trap '' TERM; sleep infinity", terminationGracePeriodSeconds=2)
    pairs = {143: twins({"containers": [obedient()]}), 137: twins(deaf)}
    for pair in pairs.values():
        pair.agree(is_ready)
        pair.delete()
    for code, pair in pairs.items():
        assert pair.agree(in_phase("Failed"))["exit code"] == code


def an_evicted_pod_ends(twins, cluster):
    pair = twins(never(obedient()))
    pair.agree(is_ready)
    for name in pair.real, pair.simulated:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        cluster.request("POST", cluster.path("Pod", name, "eviction"), eviction)
    assert pair.agree(in_phase("Failed"))["disrupted"]


def the_kubelet_rejects_a_pod(twins, cluster):
    # The scheduler does not know which settings a kubelet allows.
    unsafe = {"sysctls": [{"name": "net.core.somaxconn", "value": "1024"}]}
    pair = twins(shell(securityContext=unsafe), **{BEHAVIOR: "reject"})
    pods = [pair.reach(name, in_phase("Failed")) for name in (pair.real, pair.simulated)]
    real, simulated = map(reading, pods)
    for each in real, simulated:
        assert each.pop("trouble").partition(": ")[2].startswith("Pod was rejected: ")
    assert simulated == real and real["rejected"]


STORIES = [
    a_container_is_being_created,
    a_rank_fails,
    last_words_are_lost_by_default,
    a_rank_succeeds_beside_a_sidecar,
    a_rank_ends_beside_a_proxy,
    the_kubelet_restarts_a_container,
    a_container_keeps_crashing,
    a_probe_passes_late_and_then_fails,
    a_barrier_holds_and_opens,
    a_preflight_fails,
    a_deleted_pod_ends,
    an_evicted_pod_ends,
    the_kubelet_rejects_a_pod,
]


def test_the_simulated_kubelet_reports_what_the_real_one_does(cluster, simulated_node):
    """The stories run side by side, as they only wait for kubelets."""

    def tell(story):
        numbers = itertools.count()

        def twins(spec, **knobs):
            name = f"{story.__name__.replace('_', '-')}-{next(numbers)}"
            return Twins(cluster, name, spec, **knobs)

        story(twins, cluster)

    with ThreadPoolExecutor(len(STORIES)) as pool:
        outcomes = [pool.submit(tell, story) for story in STORIES]
    if failures := [error for each in outcomes if (error := each.exception())]:
        raise ExceptionGroup("The kubelets differ", failures)
