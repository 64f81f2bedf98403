import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from gangop.operator.process import span_sender
from gangop.telemetry import tracing
from gangop.telemetry.outbox import Outbox
from gangop.telemetry.tracing import GangTracer
from tests.builders import clique, clique_set, environment
from tests.planning.devices.test_binding import reserve
from tests.planning.devices.test_device_placement import DEVICES, equipped
from tests.rig import Rig
from tests.simulator.api import Api
from tests.simulator.link import Link, Weather
from tests.simulator.world import simulated


@pytest.fixture(autouse=True)
def no_otel_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


def traced(scenario):
    exporter = InMemorySpanExporter()
    tracer = GangTracer(lambda: rig.now, exporter)
    rig = Rig(samples=tracer.samples)
    outbox = Outbox(None, rig.now, lambda: rig.now, rig.cache.gangs, tracer.samples)
    rig.cache.gangs.on_change(outbox.on_gang)
    rig.cache.sets.on_change(outbox.on_set)
    rig.put(clique_set("s", clique("a")))
    rig.settle()
    pod = rig.pod("s-0-a-0")
    scenario(rig)
    tracer.export(outbox.batch())
    return environment(pod)["TRACEPARENT"], exporter.get_finished_spans()


def test_each_phase_is_one_span_under_the_root_that_pods_point_to():
    def scenario(rig):
        rig.advance(3)
        rig.schedule()
        rig.advance(40)
        rig.run()
        rig.set_pod(rig.pod("s-0-a-0"), phase="Failed")
        rig.run()

    traceparent, spans = traced(scenario)
    assert [(span.name, (span.end_time - span.start_time) / 1e9) for span in spans] == [
        ("gang.create_pods", 0),
        ("gang.wait_for_release", 0),
        ("gang.schedule", 3),
        ("gang.start", 40),
        ("gang", 43),
        ("gang.failure", 0),
    ]
    root = spans[-2].context
    assert traceparent == f"00-{root.trace_id:032x}-{root.span_id:016x}-01"
    assert {span.parent.span_id for span in spans if span.parent} == {root.span_id}


def test_a_gang_that_is_deleted_early_still_gets_its_root():
    _, spans = traced(lambda rig: rig.remove("PodGang", "s-0"))
    assert spans[-1].name == "gang"
    assert spans[-1].status.description == "deleted before it ran (WaitingForScheduler)"


def test_the_sampler_decides_for_the_pods_too(monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    traceparent, spans = traced(Rig.run)
    assert (traceparent[-2:], spans) == ("00", ())


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, []),
        ({"OTEL_TRACES_EXPORTER": "otlp"}, []),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "unused", "OTEL_TRACES_EXPORTER": "none"}, []),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "unused"}, ["http/protobuf"]),
        (
            {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "unused", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"},
            ["grpc"],
        ),
    ],
)
def test_there_is_an_exporter_only_with_an_endpoint(monkeypatch, variables, expected):
    monkeypatch.setattr(tracing, "_otlp_exporter", lambda protocol: protocol)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert list(tracing._exporters()) == expected


def names_and_seconds(spans):
    return [(span.name, (span.end_time - span.start_time) / 1e9) for span in spans]


def test_a_step_that_is_seen_late_has_the_time_that_its_pods_state():
    def scenario(rig):
        rig.advance(2)
        rig.bind()
        rig.advance(600)
        rig.run()

    assert ("gang.schedule", 2) in names_and_seconds(traced(scenario)[1])


def test_a_restart_links_to_the_attempt_before_and_a_rollout_to_its_gangs():
    def scenario(rig):
        rig.converge()
        rig.advance(5)
        rig.put(clique_set("s", clique("a", labels={"v": "2"})))
        rig.settle()
        rig.advance(7)
        rig.converge()

    roots = (span for span in traced(scenario)[1] if not span.parent)
    first, second, rollout = sorted(roots, key=lambda span: span.name)
    assert [link.context.span_id for link in second.links] == [first.context.span_id]
    assert [link.context.span_id for link in rollout.links] == [second.context.span_id]
    assert names_and_seconds([rollout]) == [("rollout", 7)]


def sent_by(rig, record=None):
    outbox = Outbox(record, rig.now, lambda: rig.now, rig.cache.gangs, lambda trace: True)
    outbox.resume(list(rig.cache.sets))
    rig.cache.gangs.on_change(outbox.on_gang)
    return outbox


def test_the_waits_for_devices_and_for_the_start_order_are_spans():
    members = clique("w", devices=DEVICES), clique("then")
    rig = equipped({"gpu_roots": "0", "nic_roots": "0"})
    outbox = sent_by(rig)
    readiness = {"waitFor": ["NetworkReady"]}
    order = "CliqueStartupTypeInOrder"
    rig.put(clique_set("s", *members, deviceReadiness=readiness, cliqueStartupType=order))
    rig.settle()
    (claim,) = reserve(rig, "s-0-w", request="nic-0")
    rig.schedule()
    rig.advance(4)
    rig.report(claim, "NetworkReady")
    rig.settle()
    rig.advance(9)
    rig.converge()
    lengths = {span.name: (span.end - span.start).total_seconds() for span in outbox.batch()}
    assert (lengths["gang.wait_for_devices"], lengths["gang.wait_for_start_order"]) == (4, 9)


def test_the_next_leader_ends_the_trace_of_a_gang_that_went_meanwhile(rig):
    before = sent_by(rig)
    rig.put(clique_set("s", clique("a")))
    rig.settle()
    (trace,) = {span.trace for span in before.batch()}
    before.mark_sent(before.batch())
    record = before.record()
    assert not sent_by(rig, record).batch()
    rig.delete_set("s")
    (root,) = sent_by(rig, record).batch()
    assert (root.trace, root.name, bool(root.error)) == (trace, "gang", True)


def test_the_record_forgets_old_spans_and_they_are_still_not_sent_again(rig):
    outbox = sent_by(rig)
    rig.put(clique_set("s", clique("a")))
    rig.converge()
    outbox.mark_sent(outbox.batch())
    rig.advance(600)
    assert '"sent":{}' in outbox.record()
    assert not sent_by(rig, outbox.record()).batch()


@pytest.fixture
def sending(rig, monkeypatch):
    """A sender whose collector takes the batches that `takes` allows."""

    async def inline(compute):
        return compute()

    def export(batch):
        state.received += batch if (taken := state.takes(batch)) else ()
        return taken

    monkeypatch.setattr(span_sender, "in_thread", inline)
    api, tracer = Api(), SimpleNamespace(export=export, samples=lambda trace: True)
    state = SimpleNamespace(received=[], takes=lambda batch: True)
    state.record = lambda: api.get("configmaps", "ns", "record")["data"]["record"]

    def start():
        link = Link(api, Weather(0))
        sender = span_sender.SpanSender(link, "ns", "record", tracer, lambda: rig.now, rig.cache)
        state.task = asyncio.create_task(sender.run())
        return asyncio.sleep(1)

    state.start = start
    return state


def outside_the_loop(act):
    """The rig has an event loop of its own, which cannot run within the simulator's."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(act).result()


@simulated
async def test_a_batch_that_is_too_large_is_halved_and_a_refused_span_is_dropped(
    rig, sending, caplog
):
    def is_refused(span):
        return span.is_root and span.attributes["gangop.podgang"] == "s-0"

    sending.takes = lambda batch: len(batch) <= 3 and not any(map(is_refused, batch))
    await sending.start()
    rig.put(clique_set("s", clique("a"), replicas=4))
    outside_the_loop(rig.converge)
    await asyncio.sleep(60)
    assert len(sending.received) == len({span.id for span in sending.received}) == 19
    assert caplog.text.count("Dropped the span gang of") == 1
    assert not sent_by(rig, sending.record()).batch()


@simulated
async def test_an_outage_drops_no_span_and_the_record_is_still_kept(rig, sending):
    sending.takes = lambda batch: False
    await sending.start()
    rig.put(clique_set("s", clique("a")))
    outside_the_loop(rig.settle)
    await asyncio.sleep(600)
    assert [span["name"] for span in json.loads(sending.record())["open"]] == ["gang"]
    outside_the_loop(rig.converge)
    await asyncio.sleep(600)
    sending.takes = lambda batch: True
    await asyncio.sleep(11)
    assert len(sending.received) == 5
