"""What gangop relies on in an API server. Each test runs on the real one and on the simulator's.

No controller writes to these objects: no scheduler has the pods' name for one, and their node
does not exist.
"""

import asyncio
import contextlib
import secrets
from datetime import datetime, timedelta

import pytest

from e2e.cluster import PATIENCE_SECONDS, RESOURCES, until
from gangop.api import names
from gangop.kube import resources
from gangop.kube.client import JSON_PATCH, MERGE_PATCH, STRATEGIC_PATCH, ApiError
from gangop.kube.resources import Resource
from gangop.operator.reconcile import finalizers
from tests.builders import clique, clique_set, plain_pod
from tests.simulator.api import Api, uid
from tests.simulator.link import Link, Weather

OURS, THEIRS = {"name": names.GATE}, {"name": "example.com/other"}
HOLD = "example.com/hold"
# One custom kind and one that is built in, as the server has other code for each.
either_kind = pytest.mark.parametrize("kind", ["Pod", "PodCliqueSet"])


class Server:
    """gangop's client, blocking, in one namespace."""

    def __init__(self, loop, client):
        self.run, self.client = loop.run, client
        self.namespace = f"contract-{secrets.token_hex(3)}"

    def create(self, body, **options):
        body = body | {"metadata": body["metadata"] | {"namespace": self.namespace}}
        return self.run(self.client.create(RESOURCES[body["kind"]], body, **options))

    def path(self, body, subresource=""):
        return RESOURCES[body["kind"]].path(self.namespace, body["metadata"]["name"], subresource)

    def get(self, body):
        where = RESOURCES[body["kind"]], self.namespace, body["metadata"]["name"]
        return self.run(self.client.get(*where))

    def patch(self, body, patch, patch_type=MERGE_PATCH, subresource=""):
        return self.run(self.client.patch(self.path(body, subresource), patch, patch_type))

    def replace(self, body, values, subresource=""):
        """As the executor does it."""
        values = {"/metadata/resourceVersion": version(body)} | values
        patch = [{"op": "add", "path": path, "value": value} for path, value in values.items()]
        return self.patch(body, patch, JSON_PATCH, subresource)

    def delete(self, body, **options):
        where = RESOURCES[body["kind"]], self.namespace, body["metadata"]["name"], uid(body)
        return self.run(self.client.delete(*where, **options))

    def list(self, kind, **selectors):
        async def pages():
            return [p async for p in self.client.pages(RESOURCES[kind], self.namespace, selectors)]

        found = self.run(pages())
        return [each for page in found for each in page["items"]], version(found[-1])

    def watch(self, kind, since, count):
        async def events():
            found, stream = [], self.client.watch(RESOURCES[kind], since)
            async with asyncio.timeout(PATIENCE_SECONDS), contextlib.aclosing(stream):
                async for event in stream:
                    if event["object"]["metadata"].get("namespace") == self.namespace:
                        found.append((event["type"], event["object"]))
                    if len(found) == count:
                        break
            return found

        return self.run(events())


@pytest.fixture(params=["real", "simulated"])
def server(request, loop):
    if request.param == "simulated":
        yield Server(loop, Link(Api(), Weather(0)))
        return
    made = Server(loop, client := request.getfixturevalue("client"))
    loop.run(client.create(resources.NAMESPACES, {"metadata": {"name": made.namespace}}))
    until(lambda: loop.run(client.get(resources.SERVICE_ACCOUNTS, made.namespace, "default")))
    yield made
    # Another test's operator would take them up.
    for kind in "Pod", "PodCliqueSet", "GPUReservation":
        for each in made.list(kind)[0]:
            if each["metadata"].get("finalizers"):
                made.patch(each | {"kind": kind}, {"metadata": {"finalizers": None}})
            made.delete(each | {"kind": kind}, gracePeriodSeconds=0)


def pod(name="x", meta=None, **spec):
    body = plain_pod(name, schedulerName="nobody", **spec)
    return body | {"metadata": body["metadata"] | (meta or {})}


def sample(kind, name="x", **meta):
    body = pod(name) if kind == "Pod" else clique_set(name, clique("a"), replicas=0)
    return body | {"metadata": body["metadata"] | meta}


def version(body):
    return body["metadata"]["resourceVersion"]


def pinned(*nodes):
    fields = [{"key": "metadata.name", "operator": "In", "values": [node]} for node in nodes]
    terms = {"nodeSelectorTerms": [{"matchFields": fields}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}


def refusal(call, *arguments, **keywords):
    with pytest.raises(ApiError) as caught:
        call(*arguments, **keywords)
    return caught.value.status, caught.value.reason


INVALID, CONFLICT, NOT_FOUND = (422, "Invalid"), (409, "Conflict"), (404, "NotFound")
SPEC_EDITS = {"Pod": {"activeDeadlineSeconds": 9}, "PodCliqueSet": {"replicas": 2}}
STATUS = {"Pod": {"phase": "Running"}, "PodCliqueSet": {"pods": 3}}


@either_kind
def test_a_name_is_taken_once_and_its_next_holder_has_another_uid(server, kind):
    first = server.create(sample(kind))
    assert server.get(first) == first
    assert refusal(server.create, sample(kind)) == (409, "AlreadyExists")
    assert server.delete(first) is None
    assert server.get(first) is None
    assert server.delete(first) is None
    assert refusal(server.patch, first, {"metadata": {"labels": {"a": "b"}}}) == NOT_FOUND
    second = server.create(sample(kind))
    assert uid(second) != uid(first)
    assert int(version(second)) > int(version(first))


@either_kind
def test_a_write_for_an_earlier_holder_of_the_name_spares_the_next(server, kind):
    server.delete(first := server.create(sample(kind)))
    second = server.create(sample(kind))
    assert server.delete(first) is None
    assert refusal(server.replace, first, {"/metadata/labels": {"a": "b"}}) == CONFLICT
    patch = {"metadata": {"uid": uid(first), "labels": {"a": "b"}}}
    assert refusal(server.patch, first, patch) == INVALID
    assert server.get(second) == second


@either_kind
def test_a_stale_version_conflicts_and_a_write_of_nothing_new_keeps_the_version(server, kind):
    first = server.create(sample(kind))
    second = server.replace(first, {"/metadata/labels": {"a": "b"}})
    assert int(version(second)) > int(version(first))
    assert refusal(server.replace, first, {"/metadata/labels": {"a": "b"}}) == CONFLICT
    assert refusal(server.replace, first, {"/status": STATUS[kind]}, "status") == CONFLICT
    assert refusal(server.patch, first, {"metadata": first["metadata"]}) == CONFLICT
    stale = {"uid": uid(first), "resourceVersion": version(first)}
    assert refusal(server.delete, first, preconditions=stale) == CONFLICT
    assert server.replace(second, {"/metadata/labels": {"a": "b"}}) == second


@either_kind
def test_status_is_written_apart_and_only_the_spec_moves_the_generation(server, kind):
    made = server.create(sample(kind) | {"status": STATUS[kind]})
    both = {"spec": SPEC_EDITS[kind], "status": STATUS[kind]}

    def state(body):
        has = (both[part].items() <= body.get(part, {}).items() for part in both)
        return body["metadata"]["generation"], *has

    assert state(made) == (1, False, False)
    labelled = server.patch(made, {"metadata": {"labels": {"a": "b"}}, "status": STATUS[kind]})
    assert state(labelled) == (1, False, False)
    assert state(server.patch(made, both, subresource="status")) == (1, False, True)
    assert state(server.patch(made, {"spec": SPEC_EDITS[kind], "status": None})) == (2, True, True)


def test_a_reservation_takes_its_spec_and_status_in_one_write(server):
    head = {"apiVersion": names.API_VERSION, "kind": "GPUReservation", "metadata": {"name": "x"}}
    spec = {"deviceClassName": "a", "origin": {"request": "a", "terms": "a"}}
    made = server.create(head | {"spec": spec, "status": {"phase": "Parked"}})
    assert made["status"]["phase"] == "Parked"
    changed = server.patch(made, {"status": {"phase": "Held"}})
    assert (changed["status"]["phase"], changed["metadata"]["generation"]) == ("Held", 2)
    assert refusal(server.patch, made, {"status": {}}, subresource="status") == NOT_FOUND


@either_kind
def test_a_merge_patch_merges_maps_and_replaces_lists(server, kind):
    made = server.create(sample(kind, labels={"a": "1", "b": "2"}, finalizers=[HOLD]))
    patch = {"labels": {"a": None, "c": "3"}, "finalizers": ["example.com/b"]}
    meta = server.patch(made, {"metadata": patch})["metadata"]
    assert (meta["labels"], meta["finalizers"]) == ({"b": "2", "c": "3"}, ["example.com/b"])


@either_kind
def test_a_json_patch_replaces_a_whole_value_and_makes_no_parent(server, kind):
    made = server.create(sample(kind, labels={"a": "1"}))
    made = server.replace(made, {"/metadata/labels": {"b": "2"}, "/metadata/labels/c.io~1d": "3"})
    assert made["metadata"]["labels"] == {"b": "2", "c.io/d": "3"}
    assert refusal(server.replace, made, {"/metadata/annotations/a": "1"}) == INVALID


def test_a_custom_kind_takes_no_strategic_patch(server):
    made = server.create(sample("PodCliqueSet"))
    assert refusal(server.patch, made, {"spec": {}}, STRATEGIC_PATCH)[0] == 415


def test_a_strategic_patch_merges_conditions_by_type(server):
    made = server.create(pod())
    for kind, status in ("A", "False"), ("B", "True"), ("A", "True"):
        patch = {"status": {"conditions": [{"type": kind, "status": status}]}}
        made = server.patch(made, patch, STRATEGIC_PATCH, "status")
    found = sorted((each["type"], each["status"]) for each in made["status"]["conditions"])
    assert found == [("A", "True"), ("B", "True")]


def test_an_apply_creates_and_then_updates(server):
    path = resources.CONFIG_MAPS.path(server.namespace, "x")
    head = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "x"}}
    first, second, third = (
        server.run(server.client.apply(path, head | {"data": {"a": value}}, "gangop"))
        for value in "122"
    )
    assert (uid(second), second["data"], third) == (uid(first), {"a": "2"}, second)
    assert "generation" not in second["metadata"]


@either_kind
def test_a_dry_run_stores_nothing_and_still_meets_a_taken_name(server, kind):
    tried = server.create(sample(kind), dry_run=True)
    assert "resourceVersion" not in tried["metadata"]
    assert server.get(tried) is None
    server.create(sample(kind))
    assert refusal(server.create, sample(kind), dry_run=True) == (409, "AlreadyExists")


def release(server, body, affinity=None):
    spec = {"schedulingGates": [OURS | {"$patch": "delete"}]}
    spec |= {"affinity": affinity} if affinity else {}
    return server.patch(body, {"metadata": {"uid": uid(body)}, "spec": spec}, STRATEGIC_PATCH)


def test_one_patch_pins_a_pod_and_lifts_one_gate_and_may_be_repeated(server):
    for name, left in ("alone", None), ("shared", [THEIRS]):
        made = server.create(pod(name, schedulingGates=[OURS, *(left or ())]))
        released = release(server, made, pinned("a"))
        assert released["spec"].get("schedulingGates") == left
        assert released["spec"]["affinity"] == pinned("a")
        assert release(server, made, pinned("a")) == released


def test_a_gate_cannot_come_back_and_an_ungated_pod_cannot_be_pinned(server):
    made = server.create(pod())
    assert refusal(server.patch, made, {"spec": {"schedulingGates": [OURS]}}) == INVALID
    assert refusal(release, server, made, pinned("a")) == INVALID
    assert refusal(server.create, pod("y", schedulingGates=[OURS], nodeName="a")) == INVALID


def test_a_gated_pods_affinity_can_only_be_narrowed(server):
    made = server.create(pod(schedulingGates=[OURS], affinity=pinned("a")))
    assert refusal(release, server, made, pinned("b")) == INVALID
    assert refusal(server.patch, made, {"spec": {"affinity": None}}) == INVALID
    assert release(server, made, pinned("a", "b"))["spec"]["affinity"] == pinned("a", "b")


def test_a_pods_spec_and_a_revisions_data_are_fixed(server):
    made = server.create(pod(schedulingGates=[OURS]))
    for spec in {"hostname": "y"}, {"nodeName": "a"}:
        assert refusal(server.patch, made, {"spec": spec}) == INVALID
    head = {"apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": {"name": "x"}}
    made = server.create(head | {"revision": 1, "data": {"b": "<&>", "a": 1}})
    made = server.replace(made, {"/revision": 2})
    assert refusal(server.replace, made, {"/data": {"a": 2}}) == INVALID


def test_a_bound_pod_lingers_for_a_grace_period_that_can_only_shrink(server):
    def marks(body):
        meta = body["metadata"]
        return meta["deletionGracePeriodSeconds"], datetime.fromisoformat(meta["deletionTimestamp"])

    made = server.create(pod(nodeName="gone", terminationGracePeriodSeconds=600))
    ending = server.delete(made)
    grace, end = marks(ending)
    assert (grace, ending["metadata"]["generation"]) == (600, 2)
    assert end - datetime.fromisoformat(made["metadata"]["creationTimestamp"]) >= timedelta(0, 600)
    assert server.delete(made) == server.delete(made, gracePeriodSeconds=900) == ending
    assert marks(server.delete(made, gracePeriodSeconds=500)) == (500, end - timedelta(0, 100))
    assert refusal(server.create, pod()) == (409, "AlreadyExists")
    assert server.delete(made, gracePeriodSeconds=0) is None
    assert server.get(made) is None
    assert marks(server.delete(server.create(pod(nodeName="gone"))))[0] == 30


def test_an_unbound_or_finished_pod_goes_at_once(server):
    unbound, finished = server.create(pod()), server.create(pod("y", nodeName="gone"))
    server.patch(finished, {"status": {"phase": "Failed"}}, subresource="status")
    for each in unbound, finished:
        assert server.delete(each, gracePeriodSeconds=60) is None
        assert server.get(each) is None


@either_kind
def test_a_finalizer_keeps_an_object_until_it_is_taken_off(server, kind):
    made = server.create(sample(kind, finalizers=[HOLD]))
    meta = (ending := server.delete(made))["metadata"]
    assert (meta["deletionGracePeriodSeconds"], meta["generation"]) == (0, 2)
    assert server.delete(made) == server.get(made) == ending
    more = {"metadata": {"finalizers": [HOLD, "example.com/b"]}}
    assert refusal(server.patch, made, more) == INVALID
    last = server.patch(made, {"metadata": {"finalizers": None}})
    # The answer is of a state that was never stored, so a cache must not take it for news.
    assert version(last) == version(ending)
    assert server.get(made) is None


def test_dropping_gangops_finalizer_leaves_the_others_and_the_grace_period(server):
    for name, others in ("x", [HOLD]), ("y", []):
        meta = {"finalizers": [names.HOLDER_FINALIZER, *others]}
        server.delete(made := server.create(pod(name, meta, nodeName="gone")))
        server.run(finalizers.drop(server.client, server.namespace, name, uid(made)))
        assert server.get(made)["metadata"].get("finalizers", []) == others


@either_kind
def test_a_list_is_current_in_order_and_takes_selectors(server, kind):
    for name, labels in ("c", {"k": "1", "l": "1"}), ("a", {"k": "1"}), ("b", {"k": "2"}):
        last = server.create(sample(kind, name, labels=labels))

    def found(**selectors):
        return "".join(each["metadata"]["name"] for each in server.list(kind, **selectors)[0])

    assert int(server.list(kind)[1]) >= int(version(last))
    assert found() == found(limit="2") == found(labelSelector="") == "abc"
    assert [found(labelSelector=each) for each in ("k=1", "k=1,l=1", "l")] == ["ac", "c", "c"]
    assert found(fieldSelector="metadata.name=b") == "b"


@either_kind
def test_a_watch_gives_every_change_after_its_version_in_order(server, kind):
    server.create(sample(kind, "earlier"))
    since = server.list(kind)[1]
    made = server.create(sample(kind, finalizers=[HOLD]))
    server.create(sample(kind, "tried"), dry_run=True)
    changed, _ = (server.patch(made, {"metadata": {"labels": {"a": "b"}}}) for _ in range(2))
    ending = server.delete(made)
    server.patch(made, {"metadata": {"finalizers": None}})
    *events, (last, gone) = server.watch(kind, since, 4)
    assert events == [("ADDED", made), ("MODIFIED", changed), ("MODIFIED", ending)]
    assert (last, uid(gone), gone["metadata"]["finalizers"]) == ("DELETED", uid(made), [HOLD])
    assert int(version(gone)) > int(version(ending))
    assert server.watch(kind, version(changed), 1) == [("MODIFIED", ending)]


def test_a_kind_that_is_not_installed_is_not_found(server):
    absent = Resource("example.com/v1", "PodGroup", "podgroups")
    assert refusal(server.run, server.client.request("GET", absent.path()))[0] == 404
