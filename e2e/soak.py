"""Creates, scales and deletes sets for a while, and watches what stays. Run by `make soak`."""

import itertools
import os
import re
import statistics
import time
from pathlib import Path

import pytest

from e2e.cluster import RESOURCES, until
from e2e.devices import install_classes
from e2e.test_resilience import workload
from gangop.kube.client import ApiError
from gangop.sandbox.collector import Collector
from tests.builders import clique, clique_set, pod_spec

SECONDS = float(os.environ.get("GANGOP_E2E_SOAK_SECONDS", 180))
# The allocator's arenas and the capped caches may still be filling.
MOST_GROWTH = 0.03


def resident_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+) kB", status)[1]) * 1024 / 1e6


def contents(cluster):
    """All that is in the namespace but Events, which the server expires."""
    found = set()
    for kind, resource in RESOURCES.items():
        if resource.namespaced and kind != "Event":
            try:
                found |= {(kind, each["metadata"]["name"]) for each in cluster.list(kind)}
            except ApiError as error:
                if error.status != 404:
                    raise
    return found


def cycle(cluster, number):
    """Names are never used twice, so that whatever is kept by name adds up."""
    serving, shared, waiting = (f"{word}{number}" for word in ("serving", "shared", "waiting"))
    cluster.create(workload(serving, replicas=2))
    cluster.create(clique_set(shared, clique("a", 2, gpuShare={"fraction": 0.5})))
    cluster.create(clique_set(waiting, clique("a", 5, pod=pod_spec(gpus=4))))
    cluster.wait_ready(serving, 14)
    for replicas in 5, 1:
        cluster.scale("PodCliqueSet", serving, replicas)
        cluster.wait_ready(serving, 7 * replicas)
    cluster.wait_ready(shared, 2)
    cluster.wait_reason(waiting, "InsufficientCapacity")
    for name in serving, shared, waiting:
        cluster.delete("PodCliqueSet", name)


@pytest.mark.timeout(SECONDS + 300)
def test_memory_stays_flat_and_nothing_is_left(cluster, idle_operator, capsys):
    install_classes(cluster)
    cluster.add_rack(4)
    cluster.add_rack(1, "dra", gpus=0, gpu_roots="0,1")
    until(lambda: cluster.get("ConfigMap", "kube-root-ca.crt"))
    empty, samples, pods = contents(cluster), [], 0
    with Collector() as collector:
        operator = idle_operator.start(**collector.environment)
        end = time.monotonic() + SECONDS
        for number in itertools.count():
            cycle(cluster, number)
            samples.append(resident_megabytes(operator.process))
            while cluster.history:
                pods += cluster.history.pop()["gone"]
            if time.monotonic() > end and len(samples) >= 8:
                break
        until(lambda: contents(cluster) == empty, "the namespace to empty")
        pods += sum(pod["gone"] for pod in cluster.history)
        operator.stop()
    bounds = [len(samples) * quarter // 4 for quarter in range(5)]
    medians = [statistics.median(samples[a:b]) for a, b in itertools.pairwise(bounds)]
    figures = ", ".join(f"{each:.1f}" for each in medians)
    with capsys.disabled():
        print(f"Soak: {len(samples)} cycles, {pods} pods. Resident MB by quarter: {figures}")
    # The first quarter is for warming up.
    assert medians[3] <= medians[1] * (1 + MOST_GROWTH)
