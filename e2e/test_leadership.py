"""Two operators, one Lease, and the endpoints that say how each is."""

import json
import re
import signal
import urllib.error
import urllib.request
from collections import Counter

import pytest
from aiohttp import web

from e2e.cluster import until
from e2e.conftest import ROOT, Operator
from e2e.test_resilience import assert_one_live_pod_per_slot, workload
from gangop.kube import resources
from gangop.sandbox.collector import Collector
from gangop.sandbox.processes import free_ports
from tests.builders import clique, clique_set, is_live, pod_spec, uids

LEASE = "/apis/coordination.k8s.io/v1/namespaces/gangop-system/leases/gangop"


def fetch(port, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://127.0.0.1:{port}{path}") as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except urllib.error.URLError:
        return 0, ""


@pytest.fixture
def standby(operator_kubeconfig, tmp_path):
    """Not yet started. It never goes through the proxy."""
    made = Operator(operator_kubeconfig, tmp_path / "standby.log")
    yield made
    if made.process:
        made.stop()
    print(made.log.read_text())
    assert "Traceback" not in made.log.read_text()


def test_a_warm_standby_takes_over_at_sigterm_with_no_wait(cluster, idle_operator, standby):
    (port,) = free_ports(1)
    idle_operator.start("--lease-seconds=3600")
    standby.start(f"--health-address=127.0.0.1:{port}", until_logged="Standing by")
    until(lambda: fetch(port, "/readyz") == (200, '{"synced": true, "leader": false}'))
    assert cluster.request("GET", LEASE)["spec"]["leaseDurationSeconds"] == 3600
    states = cluster.loop.start(first_change(cluster))
    idle_operator.stop()
    assert states.result(10) == ""
    cluster.add_rack(1)
    cluster.create(workload())
    cluster.wait_ready("s", 7)
    assert cluster.request("GET", LEASE)["spec"]["leaseDurationSeconds"] == 15


async def first_change(cluster):
    listed = await cluster.client.request("GET", LEASE)
    version = listed["metadata"]["resourceVersion"]
    async for event in cluster.client.watch(resources.LEASES, version, {}, "gangop-system"):
        return event["object"]["spec"].get("holderIdentity", "")
    return None


def test_killing_the_leader_in_mid_launch_loses_and_doubles_no_pod_and_no_span(
    cluster, idle_operator, standby
):
    cluster.add_rack(2)
    with Collector() as collector:
        unflushed = collector.environment | {"OTEL_BSP_SCHEDULE_DELAY": "600000"}
        idle_operator.start("--lease-seconds=3", **unflushed)
        standby.start(until_logged="Standing by", **collector.environment)
        cluster.create(workload(replicas=10))
        until(lambda: len(cluster.history) > 30)
        idle_operator.stop(signal.SIGKILL)
        cluster.wait_ready("s", 70)
        standby.stop()
    assert len(cluster.ever(is_live)) == 70
    traces = {each["status"]["traceId"] for each in cluster.list("PodGang")}
    spans = [span for span in collector.spans if span.trace_id in traces]
    assert {span.trace_id for span in spans if not span.parent_id} == traces
    assert sorted(Counter(span.trace_id for span in spans).values()) == [5] * 10 + [6] * 10
    assert len({span.span_id for span in spans}) == len(spans)


def test_a_leader_that_is_paused_past_its_lease_writes_nothing_more(
    cluster, proxy, idle_operator, standby
):
    cluster.add_rack(2)
    idle_operator.start("--lease-seconds=3")
    standby.start(until_logged="Standing by")
    cluster.create(workload(replicas=5))
    until(lambda: len(cluster.history) > 5)
    idle_operator.process.send_signal(signal.SIGSTOP)
    try:
        before = uids(cluster.wait_ready("s", 35))
        proxy.writes.clear()
    finally:
        idle_operator.process.send_signal(signal.SIGCONT)
    until(lambda: "Standing by" in idle_operator.log.read_text())
    # Only what had left the process before it was paused may arrive, and that changes nothing.
    assert all(status >= 400 for _, path, status in proxy.writes if "events" not in path)
    standby.stop()
    cluster.create(clique_set("t", clique("a")))
    cluster.wait_ready("t", 1)
    assert uids(cluster.pods("s-")) == before
    assert len(cluster.ever(bool)) == 36
    assert_one_live_pod_per_slot(cluster)


def test_readiness_waits_for_the_caches_and_liveness_fails_with_a_watch(proxy, idle_operator):
    (port,) = free_ports(1)
    broken = web.json_response, {"message": "no"}
    proxy.fault = lambda request: (
        request.path.endswith("/nodes") and broken[0](broken[1], status=503)
    )
    flags = f"--health-address=127.0.0.1:{port}", "--watch-timeout=1s"
    idle_operator.start(*flags, until_logged="Connected")
    until(lambda: '"nodes"' in fetch(port, "/healthz")[1])
    assert [fetch(port, path)[0] for path in ("/healthz", "/readyz")] == [503, 503]
    proxy.fault = lambda request: None
    until(lambda: fetch(port, "/readyz")[0] == 200)


def test_metrics_and_json_logs_follow_a_gang(cluster, idle_operator):
    (port,) = free_ports(1)

    def value(series):
        found = re.search(rf"^{series}\S* (\S+)$", fetch(port, "/metrics")[1], re.MULTILINE)
        return float(found[1]) if found else 0

    with Collector() as collector:
        idle_operator.start(
            GANGOP_HEALTH_ADDRESS=f"127.0.0.1:{port}",
            GANGOP_LOG_FORMAT="json",
            OTEL_EXPORTER_OTLP_ENDPOINT=collector.url,
        )
        assert fetch(port, "/healthz") == (200, '{"synced": true}')
        (node,) = cluster.add_rack(1, behavior="unready")
        cluster.create(clique_set("s", clique("a", pod=pod_spec(gpus=4))))
        until(lambda: value('gangop_gangs{.*phase="Scheduled",reason="WaitingForReadiness"') == 1)
        until(lambda: value("gangop_idle_gpu_seconds_total") > 1)
        cluster.annotate("Node", node, {"sandbox.gangop.io/behavior": None})
        until(lambda: value("gangop_gang_time_to_ready_seconds_count") == 1)
        assert value("gangop_idle_gpu_seconds_total") == value("gangop_idle_gpu_seconds_total")
        # The pod, and its dry run.
        assert value('gangop_api_writes_total{code="200",method="POST",.*resource="pods"') == 2
        exposed = fetch(port, "/metrics")[1]
        idle_operator.stop()
    assert any(b"gangop.gang.time_to_ready" in body for body in collector.metrics)
    used = " ".join(path.read_text() for path in (ROOT / "examples/monitoring").iterdir())
    assert set(re.findall(r"gangop_\w+", used)) <= set(re.findall(r"gangop_\w+", exposed))
    lines = list(map(json.loads, idle_operator.log.read_text().splitlines()))
    assert cluster.status("PodGang", "s-0")["traceId"] in (line.get("trace_id") for line in lines)
