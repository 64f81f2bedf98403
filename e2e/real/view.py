"""One test's namespace on real nodes: what `Cluster` has, and what only containers can do."""

import shlex
import time
from datetime import datetime

from e2e.cluster import Cluster, until
from e2e.real.workloads import EXPENDABLE
from gangop.sandbox.world import timestamp
from tests.builders import condition

SYSTEM = "gangop-system"


def container_status(pod, name="main"):
    status = (pod or {}).get("status", {})
    statuses = *status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())
    return next((each for each in statuses if each["name"] == name), {})


def state(pod, kind, name="main"):
    """The container's `waiting`, `running` or `terminated`, if that is its state."""
    return container_status(pod, name).get("state", {}).get(kind)


def attempt(pod):
    return int(pod["metadata"]["labels"]["gangop.io/attempt"])


def moment(text):
    return datetime.fromisoformat(text).timestamp()


class RealCluster(Cluster):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._slot, self._offered = f"e2e.gangop.io/{self.namespace}", set()
        real = self.list("Node", "!sandbox.gangop.io/simulated")
        self.nodes = [each["metadata"]["name"] for each in real if not _is_set_aside(each)]
        """The three nodes that pods land on, which all tests share."""

    def must(self, *arguments, **options):
        """`kubectl`, which has to succeed. Returns its output."""
        done = self.kubectl(*arguments, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def offer(self, *nodes, slots=1):
        """Gives these nodes capacity that no other test uses. See `in_slot`."""
        amount = {self._slot: str(slots) if slots else None}
        for node in nodes:
            status = {"capacity": amount, "allocatable": amount}
            self.patch("Node", node, {"status": status}, "status")
        self._offered |= set(nodes)

    def in_slot(self, spec):
        """The podSpec, made to fill one offered slot as it would a node's GPUs."""
        first, *others = spec["containers"]
        containers = [first | {"resources": {"limits": {self._slot: 1}}}, *others]
        tolerations = [*spec.get("tolerations", ()), {"key": EXPENDABLE, "operator": "Exists"}]
        return spec | {"containers": containers, "tolerations": tolerations}

    def wait_running(self, hostname, container="main", *, in_attempt=None):
        """The slot's pod, once that container runs."""

        def found():
            pod = self.pod(hostname)
            runs = state(pod, "running", container) and in_attempt in (None, attempt(pod))
            return runs and pod

        return until(found, f"{container} to run in {hostname}")

    def execute(self, pod, script, container="main"):
        name = pod["metadata"]["name"]
        return self.must("exec", name, "-c", container, "--", "sh", "-c", script)

    def _signal(self, pod, script, container):
        """The container may end at this, and take the script with it."""
        done = self.kubectl(
            "exec", pod["metadata"]["name"], "-c", container, "--", "sh", "-c", script
        )
        assert done.returncode in (0, 137), done.stderr

    def touch(self, pod, path, container="main"):
        self._signal(pod, f"touch {path}", container)

    def end(self, pod, code, words="", container="main"):
        """Has an OBEDIENT container print the words and exit."""
        script = shlex.quote(f"echo {shlex.quote(words)}; exit {code}")
        self._signal(pod, f"echo {script} >/tmp/next && mv /tmp/next /tmp/end", container)

    def nudge(self, pod):
        """A change makes the kubelet look at the pod now, and not in a minute or so."""
        meta = {"annotations": {"e2e.gangop.io/nudged": timestamp()}}
        return self.patch("Pod", pod["metadata"]["name"], {"metadata": meta})

    def logs(self, pod, container="main"):
        """Empty if the container has not started, or has gone."""
        return self.kubectl("logs", pod["metadata"]["name"], "-c", container).stdout

    def wait_logged(self, pod, words, container="main", longer=0):
        path = self.path("Pod", pod["metadata"]["name"], "log")

        def logged():
            log = self.must("get", "--raw", f"{path}?container={container}")
            if words not in log:
                time.sleep(0.5)  # Each look starts a kubectl.
            return words in log

        until(logged, f"{words!r} from {pod['metadata']['name']}", longer)

    def wait_node(self, name, *, ready):
        def reached():
            node = self.get("Node", name)
            keys = (each["key"] for each in node["spec"].get("taints", ()))
            tainted = any(key.startswith("node.kubernetes.io/") for key in keys)
            return (condition(node, "Ready")["status"] == "True", not tainted) == (ready, ready)

        until(reached, f"{name} to be {'Ready' if ready else 'NotReady'}", longer=30)

    def operator_log(self):
        everything = "-l", "app.kubernetes.io/name=gangop", "--tail=-1", "--ignore-errors"
        return self.kubectl("logs", "-n", SYSTEM, *everything).stdout

    def describe(self):
        every = "--all-containers", "--prefix", "--tail=30", "--ignore-errors"
        said = self.kubectl("logs", "-l", "!e2e.gangop.io/none", *every).stdout
        events = self.kubectl("get", "events", "--sort-by=.metadata.creationTimestamp").stdout
        return "\n".join([super().describe(), events, said])

    def close(self):
        super().close()
        self.offer(*self._offered, slots=0)


def _is_set_aside(node):
    lasting = EXPENDABLE, "node-role.kubernetes.io/control-plane"
    return any(each["key"] in lasting for each in node["spec"].get("taints", ()))
