from concurrent.futures import ThreadPoolExecutor

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from e2e.cluster import until
from gangop.sandbox.collector import Collector, spans_in
from tests.manifests import clique, clique_set, compute_domain, environment, twelve_plus_six

SPANS = [
    "gang",
    "gang.create_pods",
    "gang.schedule",
    "gang.start",
    "gang.wait_for_compute_domain",
    "gang.wait_for_release",
]


def test_each_gang_has_one_trace_even_across_a_restart(cluster, idle_operator):
    with Collector() as collector:
        idle_operator.start(**collector.environment)
        cluster.create(compute_domain("rack", 18))
        cluster.create(twelve_plus_six())
        until(lambda: len(cluster.pods()) == 18 and collector.spans)
        idle_operator.stop()
        idle_operator.start(**collector.environment)
        cluster.add_rack(18)
        pods = cluster.wait_ready("llm", 18)
        idle_operator.stop()
    roots = {s.attributes["gangop.podgang"]: s for s in collector.spans if not s.parent_id}
    assert sorted(roots) == ["llm-0", "llm-0-prefill-2", "llm-0-prefill-3"]
    for name, root in roots.items():
        spans = [span for span in collector.spans if span.trace_id == root.trace_id]
        assert sorted(span.name for span in spans) == SPANS
        assert {span.parent_id for span in spans} == {"", root.span_id}
        assert all(root.start <= span.start <= span.end <= root.end for span in spans)
        assert cluster.status("PodGang", name)["traceId"] == root.trace_id
    for pod in pods:
        root = roots[pod["metadata"]["labels"]["gangop.io/podgang"]]
        assert environment(pod)["TRACEPARENT"] == f"00-{root.trace_id}-{root.span_id}-01"


def test_spans_arrive_over_grpc(cluster, idle_operator):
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
        idle_operator.start(
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{port}",
            OTEL_EXPORTER_OTLP_PROTOCOL="grpc",
        )
        cluster.add_rack(1)
        cluster.create(clique_set("s", clique("a")))
        cluster.wait_ready("s", 1)
        idle_operator.stop()
    finally:
        server.stop(0).wait()
    assert "gang" in [span.name for span in received]
