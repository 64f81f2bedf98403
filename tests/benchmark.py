"""`make bench-placement`: the cost of placement, beside a baseline from the same run."""

import gc
import statistics
import time
from datetime import UTC, datetime

from gangop.placement import search
from gangop.placement.admission import AdmissionRequest, PodSet
from gangop.placement.needs import Shape, pod_requests
from gangop.placement.query import DomainConstraint, SearchItem
from gangop.placement.trial import Trial
from gangop.sandbox import nodes
from tests.builders import plain_pod, pod_spec
from tests.rig import Rig
from tests.rule_builders import spread, term

RUNS = 7
ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"


def cluster(size):
    """Racks of 18, in two zones, with every seventh node partly taken."""
    rig = Rig(nodes=0)
    for index in range(size):
        node = nodes.node(f"node-{index}", f"rack-{index // 18}")
        node["metadata"]["labels"][ZONE] = f"zone-{index // 18 % 2}"
        rig.put(node)
        if index % 7 == 0:
            rig.put(plain_pod(f"tenant-{index}", gpus=1, nodeName=f"node-{index}"))
    return rig


def medians(work, rigs, prepare=lambda rig: None):
    """CPU seconds for each rig. They take turns, so that noise meets them alike."""
    times = {rig: [] for rig in rigs}
    for _ in range(RUNS):
        for rig, own in times.items():
            prepare(rig)
            gc.collect()
            started = time.process_time()
            work(rig)
            own.append(time.process_time() - started)
    return map(statistics.median, times.values())


def shape(gpus, **rules):
    requests = pod_requests(pod_spec(gpus=gpus, **rules), "team")
    return Shape(requests, namespace="team", labels=(("app", "x"),))


def gangs():
    zone = DomainConstraint("set", "zone", ZONE)
    replicas = [(zone, DomainConstraint(index, "nvlink", nodes.NVLINK)) for index in range(25)]
    return {
        "no constraint": [SearchItem(shape(1), 1000)],
        "in one zone": [SearchItem(shape(1), 800, (zone,)), SearchItem(shape(0), 200, (zone,))],
        "spread over zones and hosts": [
            SearchItem(shape(1, **spread(term("x", ZONE), term("x", HOST, maxSkew=3))), 1000)
        ],
        "25 replicas, each in a rack": [
            item
            for constraints in replicas
            for item in (
                SearchItem(shape(0), 8, constraints),
                SearchItem(shape(1), 32, constraints),
            )
        ],
    }


def placement():
    rigs = {size: cluster(size) for size in (500, 5000)}
    print("A gang of 1,000 pods, with nothing cached   500 nodes   5,000 nodes   ratio")
    for title, items in gangs().items():

        def place(rig, items=items):
            assert search.place(Trial(rig.operator.admission.queue.cluster), items)

        small, large = medians(place, rigs.values(), Rig.restart)
        print(f"  {title:<41}{small * 1e3:7.1f} ms{large * 1e3:11.1f} ms{large / small:8.1f}")


def waiting(rig, count):
    """Gangs of 19 to 68 whole nodes in one rack, which can never fit."""
    now, constraint = datetime.now(UTC), DomainConstraint("set", "nvlink", nodes.NVLINK)
    gates = [{"name": "gangop.io/gang"}]
    uids = [
        rig.put(plain_pod(f"waiting-{index}", gpus=4, schedulingGates=gates))["metadata"]["uid"]
        for index in range(68)
    ]
    for index in range(count):
        pod_set = PodSet("w", tuple(uids[: 19 + index % 50]), (constraint._replace(id=index),))
        name = str(index)
        rig.operator.admission.queue.publish(
            [name], [AdmissionRequest(frozenset([name]), (pod_set,), (name,), 0, (index,), now)]
        )
    rig.admit_round()


def events():
    def churn(rig):
        for index in range(1000):
            rig.put(plain_pod("brief", gpus=1, nodeName=f"node-{index}"))
            rig.remove("Pod", "brief")

    def lap(rig):
        list(rig.operator.admission.queue.round(everyone=True, reword=False))

    rigs = {count: cluster(5000) for count in (0, 1000)}
    for count, rig in rigs.items():
        waiting(rig, count)
    idle, busy = medians(churn, rigs.values())
    (round_cost,) = medians(lap, [rigs[1000]])
    print("\nOn 5,000 nodes                              none wait    1,000 wait   ratio")
    print(f"  {'one pod event':<41}{idle * 500:7.1f} us{busy * 500:11.1f} us{busy / idle:8.2f}")
    print(f"  {'one round of the queue':<51}{round_cost * 1e3:11.1f} ms")


if __name__ == "__main__":
    placement()
    events()
