"""Plays the kubelets of pods that fail, and the controller that finds dead nodes."""

from datetime import timedelta

from tests.builders import clique, clique_set, pod_spec

PEER_GONE = "RuntimeError: [gloo] Connection closed by peer [10.244.1.4]:4021"


def run(
    ranks=3, *, policy="Never", proxy=False, gpus=4, completion=None, template=None, **recovery
):
    pod = pod_spec(gpus, restartPolicy=policy)
    pod["containers"] += [{"name": "proxy", "image": "proxy"}] if proxy else []
    spec, member = {"completion": completion or {}}, clique("w", ranks, pod=pod)
    return clique_set("s", member, spec=spec, recovery=recovery, **(template or {}))


def exit_with(rig, hostname, code, words="", *, ago=0, container="main", conditions=()):
    """One container exits. The kubelet restarts it, or ends the pod, as the podSpec says."""

    def change(body):
        moment = (rig.now - timedelta(seconds=ago)).isoformat()
        ended = {"terminated": {"exitCode": code, "message": words, "finishedAt": moment}}
        policy, status = body["spec"].get("restartPolicy", "Always"), body["status"]
        running = {"state": {"running": {}}, "ready": True, "restartCount": 0}
        fresh = [running | {"name": each["name"]} for each in body["spec"]["containers"]]
        statuses = status.setdefault("containerStatuses", fresh)
        (own,) = (each for each in statuses if each["name"] == container)
        if policy == "Always" or (policy == "OnFailure" and code):
            own |= {"lastState": ended, "restartCount": own["restartCount"] + 1}
        else:
            own |= {"state": ended, "ready": False}
            status["conditions"] = [c for c in status["conditions"] if c["type"] != "Ready"]
        if all("terminated" in each["state"] for each in statuses):
            failed = any(each["state"]["terminated"]["exitCode"] for each in statuses)
            status["phase"] = "Failed" if failed else "Succeeded"
        status["conditions"] += [{"status": "True"} | each for each in conditions]

    rig.edit("Pod", rig.pod(hostname)["metadata"]["name"], change)


def reject(rig, pod):
    words = "Pod was rejected: Allocate failed due to no healthy devices present"
    status = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": words}
    rig.edit("Pod", pod["metadata"]["name"], lambda body: body["status"].update(status))


def set_ready(rig, *nodes, ready=False):
    def change(body):
        state = {"type": "Ready", "status": "True" if ready else "Unknown"}
        body["status"]["conditions"] = [state | {"lastTransitionTime": rig.now.isoformat()}]
        taint = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}
        body["spec"]["taints"] = [] if ready else [taint]

    for node in nodes:
        rig.edit("Node", node, change)
        for pod in (pod for pod in rig.pods() if pod["spec"].get("nodeName") == node):
            rig.set_pod(pod, ready=ready)


def converge(rig, *dead):
    """Like the rig's, but the pods on dead nodes never end."""
    while True:
        rig.settle()
        pods = [pod for pod in rig.all("Pod") if pod["spec"].get("nodeName") not in dead]
        leaving = [pod for pod in pods if "deletionTimestamp" in pod["metadata"]]
        bound = [pod for pod in rig.pods() if "nodeName" in pod["spec"] and pod in pods]
        starting = [pod for pod in bound if pod["status"].get("phase") != "Running"]
        if not (rig.bind() or leaving or starting):
            return
        for pod in starting:
            rig.set_pod(pod, ready=True)
        for pod in leaving[:1]:
            rig.remove("Pod", pod["metadata"]["name"])


def node_of(rig, hostname):
    return rig.pod(hostname)["spec"].get("nodeName")


def failure(rig, name="s-0"):
    return rig.gang(name)["spec"].get("lastFailure", {})


def progress(rig, name="s-0"):
    """The attempt, the restarts that were counted, and the phase."""
    gang = rig.gang(name)
    return gang["spec"]["attempt"], gang["spec"].get("restarts", 0), gang["status"]["phase"]
