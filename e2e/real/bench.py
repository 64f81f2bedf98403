"""`python -m e2e.real --bench`: from a crash to all ranks running again, beside their first start.

The ranks read the machine's one clock, as a pod's status has only whole seconds.
"""

import argparse
import os
import statistics
import time

from e2e.cluster import Loop, until
from e2e.conftest import connected
from e2e.real.view import RealCluster
from e2e.real.workloads import SHARED, shell
from gangop.sandbox import binaries
from tests.builders import clique, clique_set

ALLOWANCE_SECONDS = 2
# /proc/uptime is CLOCK_BOOTTIME. The ranks end at SIGTERM, so no grace period is counted.
RANK = """
note() { read now _ </proc/uptime; echo $now >>/notes/$1; }
trap "exit 143" TERM
note starts
until [ -e /tmp/crash ]; do sleep 0.1 & wait; done
note crash
exit 1
"""


def measure(cluster, ranks):
    """The seconds of the first start, and of the restart."""
    folder = {"path": f"{SHARED}/{cluster.namespace}", "type": "DirectoryOrCreate"}
    pod = shell(RANK, restartPolicy="Never", volumes=[{"name": "notes", "hostPath": folder}])
    pod["containers"][0]["volumeMounts"] = [{"name": "notes", "mountPath": "/notes"}]
    cluster.offer(*cluster.nodes, slots=-(-ranks // len(cluster.nodes)))
    workers = clique("w", ranks, pod=cluster.in_slot(pod))

    def notes(name, count):
        def written():
            said = cluster.execute(cluster.pod("s-0-w-0"), f"cat /notes/{name}")
            return len(said.split()) == count and list(map(float, said.split()))

        return until(written, f"{count} {name}")

    created = time.clock_gettime(time.CLOCK_BOOTTIME)
    cluster.create(clique_set("s", workers, spec={"completion": {}}))
    cluster.wait_ready("s", ranks)
    first = max(notes("starts", ranks)) - created
    cluster.touch(cluster.pod(f"s-0-w-{ranks - 1}"), "/tmp/crash")
    for index in range(ranks):
        cluster.wait_running(f"s-0-w-{index}", in_attempt=2)
    return first, max(notes("starts", 2 * ranks)) - notes("crash", 1)[0]


def main():
    parser = argparse.ArgumentParser("python -m e2e.real --bench", description=__doc__)
    parser.add_argument("--ranks", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    kubeconfig, loop, rows = os.environ["GANGOP_E2E_KUBECONFIG"], Loop(), []
    kubectl = [binaries.fetch() / "kubectl", "--kubeconfig", kubeconfig]
    print(f"{options.ranks} ranks, in seconds\n{'':8}{'First start':>12}{'Restart':>12}")
    with connected(loop, kubeconfig) as client:
        for index in range(options.rounds):
            cluster = RealCluster(loop, client, kubectl, f"bench-{os.getpid()}-{index}")
            rows.append(measure(cluster, options.ranks))
            cluster.delete("PodCliqueSet", "s")
            until(lambda cluster=cluster: not cluster.list("Pod"), "the nodes to be idle")
            cluster.close()
            print(f"{index + 1:<8}{rows[-1][0]:12.2f}{rows[-1][1]:12.2f}", flush=True)
    first, again = map(statistics.median, zip(*rows, strict=True))
    print(f"{'Median':8}{first:12.2f}{again:12.2f}")
    print(f"A restart takes {again - first:+.2f} s. The aim is +{ALLOWANCE_SECONDS} s at most.")


if __name__ == "__main__":
    main()
