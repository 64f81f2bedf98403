"""Ways to build and to break a cluster in the simulator. The set that is explained is always s."""

from gangop.kube.client import ApiError
from tests.builders import clique, clique_set, is_ready, plain_pod, pod_spec
from tests.simulator import clock
from tests.simulator.api import key
from tests.simulator.fabric import DRIVER, Fabric
from tests.simulator.world import NAMESPACE

OTHER = "other"


def nodes(shell, count, rack="n", **fields):
    """Each has 4 GPUs, and is named as its rack with a number."""
    for index in range(count):
        shell.world.add_node(f"{rack}{index}", **{"gpus": 0, "plugin": 4, "rack": rack} | fields)


def one_more_node(shell):
    shell.world.add_node("new", 0, plugin=4, rack="n")


def start(shell, count, body):
    nodes(shell, count)
    shell.apply(body)
    shell.until(lambda: shell.is_up() or len(shell.world.ready("s-")) == shell.status().get("pods"))
    shell.wait(5)


def cordon(shell, *names, cordoned=True):
    for name in names:
        shell.change("nodes", name, {"spec": {"unschedulable": cordoned}})


def set_status(shell, pod, **status):
    shell.change("pods", key(pod)[1], {"status": status})


def unready(shell, pod):
    others = [each for each in pod["status"].get("conditions", ()) if each["type"] != "Ready"]
    down = {"type": "Ready", "status": "False", "lastTransitionTime": clock.stamp()}
    set_status(shell, pod, conditions=[*others, down])


def kill_node(shell, hostname, *, evicted=False):
    pod = shell.pod(hostname)
    node = pod["spec"]["nodeName"]
    shell.controllers.silent.add(node)
    taints = [{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]
    lost = [{"type": "Ready", "status": "Unknown", "lastTransitionTime": clock.stamp()}]
    shell.change("nodes", node, {"spec": {"taints": taints}, "status": {"conditions": lost}})
    unready(shell, pod)
    if evicted:
        shell.api.delete("pods", shell.pod(hostname))


def fail(shell, hostname, code=1):
    ended = {"terminated": {"exitCode": code, "finishedAt": clock.stamp()}}
    containers = [{"name": "main", "restartCount": 0, "state": ended}]
    unready(shell, pod := shell.pod(hostname))
    set_status(shell, pod, phase="Failed", containerStatuses=containers)


def never_start(shell, which=lambda pod: True, trouble=None):
    """Those pods stay unready, until `let_start`."""

    def starts(pod):
        if which(pod) and trouble:
            state = {"waiting": {"reason": trouble}}
            set_status(shell, pod, containerStatuses=[{"name": "main", "state": state}])
        return not which(pod)

    shell.controllers.starts = starts


def let_start(shell):
    shell.controllers.starts = lambda pod: True
    shell.controllers.wake()


def squat(shell, node, kind=None, **spec):
    """A pod of another namespace fills the node, and goes if its workload is stopped."""
    pod = plain_pod(f"on-{node}", gpus=4, nodeName=node, **spec)
    if kind:
        plural = f"{kind.lower()}s"
        body = {"kind": kind, "metadata": {"name": "web"}, "spec": {"replicas": 1}}
        body["spec"]["template"] = {"spec": pod_spec()}
        owner = {"kind": kind, "name": "web", "controller": True}
        owner["uid"] = shell.api.create(plural, body, OTHER)["metadata"]["uid"]
        if kind == "Deployment":
            owner |= {"kind": "ReplicaSet", "name": "web-5d9"}
        pod["metadata"] |= {"ownerReferences": [owner], "labels": {"pod-template-hash": "5d9"}}

        def follow(changed, old, new):
            if changed == plural and (new["spec"].get("suspend") or not new["spec"]["replicas"]):
                shell.api.delete("pods", shell.api.get("pods", OTHER, f"on-{node}"))

        shell.api.listeners.append(follow)
    shell.api.create("pods", pod, OTHER)


def refuse(shell, plural, words):
    """`words(body)` are those of the refusal, if there is one. `allow` ends it."""
    before = shell.api.admit

    def admit(created, body):
        if created == plural and key(body)[0] == NAMESPACE and (said := words(body)):
            raise ApiError(403, "Forbidden", said)
        before(created, body)

    shell.api.admit = admit


def allow(shell):
    shell.api.admit = lambda plural, body: None


def limit(shell, **quotas):
    """ResourceQuotas on pods and GPUs. A refusal names only the first that is exceeded."""

    def asks(pod):
        limits = pod["spec"]["containers"][0].get("resources", {}).get("limits", {})
        return {"pods": 1, "requests.nvidia.com/gpu": limits.get("nvidia.com/gpu", 0)}

    def recount(plural, *_):
        for name in quotas if plural in ("pods", "resourcequotas") else ():
            if stored := shell.api.get("resourcequotas", NAMESPACE, name):
                pods = [asks(p) for p in shell.api.all("pods") if key(p)[0] == NAMESPACE]
                used = {k: str(sum(each[k] for each in pods)) for k in stored["spec"]["hard"]}
                status = stored["spec"] | {"used": used}
                shell.api.change("resourcequotas", stored, {"status": status})

    def words(pod):
        for each in shell.api.all("resourcequotas"):
            for resource, most in each["spec"]["hard"].items():
                asked, used = asks(pod)[resource], int(each["status"]["used"][resource])
                if asked + used > int(most):
                    return (
                        f"exceeded quota: {key(each)[1]}, requested: {resource}={asked}, "
                        f"used: {resource}={used}, limited: {resource}={most}"
                    )
        return None

    shell.api.listeners.append(recount)
    for name, hard in quotas.items():
        shell.apply({"kind": "ResourceQuota", "metadata": {"name": name}, "spec": {"hard": hard}})
    refuse(shell, "pods", words)


def attached(shell, **readiness):
    """A set whose devices a driver has to attach. Returns that driver."""
    nodes(shell, 2, plugin=0)
    fabric = Fabric(shell.world, awaits_gang=False)
    for node in "n0", "n1":
        fabric.publish(node, 1)
    devices = {"gpu": {"count": 1, "deviceClassName": DRIVER}}
    shell.apply(clique_set("s", clique("w", 2, devices=devices), deviceReadiness=readiness))
    return fabric


def with_preflight(shell):
    nodes(shell, 2)
    shell.apply(clique_set("s", clique("w", 2, pod=pod_spec(4)), preflight={"image": "check"}))
    shell.until(lambda: shell.has("WaitingForPreflight"))


def end_preflights(shell, code=0):
    shell.until(lambda: shell.has("WaitingForPreflight"))
    ended = {"name": "gangop-preflight", "state": {"terminated": {"exitCode": code}}}
    for pod in shell.world.pods("s-"):
        if not is_ready(pod):
            set_status(shell, pod, initContainerStatuses=[ended])
