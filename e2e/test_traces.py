import contextlib
import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from e2e.cluster import until
from gangop.sandbox.collector import Collector, spans_in
from tests.builders import clique, clique_set, compute_domain, environment, twelve_plus_six

RECORD = "/api/v1/namespaces/gangop-system/configmaps/gangop-traces"
SPANS = {
    "gang",
    "gang.create_pods",
    "gang.schedule",
    "gang.start",
    "gang.wait_for_compute_domain",
    "gang.wait_for_release",
}


@contextlib.contextmanager
def over_http():
    with Collector() as collector:
        yield collector.spans, collector.environment


@contextlib.contextmanager
def over_grpc():
    received = []

    class Receiver(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            received.extend(spans_in(request))
            return trace_service_pb2.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Receiver(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield (
            received,
            {
                "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"http://127.0.0.1:{port}",
                "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
                "OTEL_BSP_SCHEDULE_DELAY": "100",
            },
        )
    finally:
        server.stop(0).wait()


@pytest.mark.parametrize("receiver", [over_http, over_grpc])
def test_each_gang_has_one_whole_trace_even_across_a_kill(cluster, idle_operator, receiver):
    with receiver() as (received, variables):

        def ours():
            return [s for s in received if s.attributes["k8s.namespace.name"] == cluster.namespace]

        idle_operator.start(**variables)
        cluster.create(compute_domain("rack", 18))
        cluster.create(twelve_plus_six())
        until(lambda: len(ours()) == 3)
        sent = {span.span_id for span in ours()}
        until(
            lambda: (
                sent <= set(json.loads(cluster.request("GET", RECORD)["data"]["record"])["sent"])
            )
        )
        idle_operator.stop(signal.SIGKILL)
        idle_operator.start(**variables)
        cluster.add_rack(18)
        pods = cluster.wait_ready("llm", 18)
        idle_operator.stop()
    roots = {span.attributes["gangop.podgang"]: span for span in ours() if not span.parent_id}
    assert sorted(roots) == ["llm-0", "llm-0-prefill-2", "llm-0-prefill-3"]
    for name, root in roots.items():
        spans, scaled = [span for span in ours() if span.trace_id == root.trace_id], name != "llm-0"
        assert sorted(span.name for span in spans) == sorted(
            [*SPANS, *["gang.wait_for_base"] * scaled]
        )
        assert {span.parent_id for span in spans} == {"", root.span_id}
        assert all(root.start <= span.start <= span.end <= root.end for span in spans)
        assert root.links == (roots["llm-0"].trace_id,) * scaled
        assert cluster.status("PodGang", name)["traceId"] == root.trace_id
    for pod in pods:
        root = roots[pod["metadata"]["labels"]["gangop.io/podgang"]]
        assert environment(pod)["TRACEPARENT"] == f"00-{root.trace_id}-{root.span_id}-01"


def test_a_collector_that_is_down_holds_up_nothing_and_misses_nothing(cluster, idle_operator):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        idle_operator.start(
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{deaf.getsockname()[1]}",
            OTEL_EXPORTER_OTLP_TIMEOUT="600",
            OTEL_BSP_SCHEDULE_DELAY="0",
        )
        cluster.add_rack(1)
        cluster.create(clique_set("s", clique("a")))
        cluster.wait_ready("s", 1)
        idle_operator.stop()
    with Collector() as collector:
        idle_operator.start(**collector.environment)
        trace = cluster.status("PodGang", "s-0")["traceId"]
        until(lambda: sum(span.trace_id == trace for span in collector.spans) == 5)
        idle_operator.stop()
