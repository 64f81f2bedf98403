import itertools
import signal

from aiohttp import web

from e2e.cluster import until
from tests.builders import clique, clique_set, group, is_live, pod_spec, quota, uids


def workload(name="s", replicas=1):
    members = clique("a", 3), clique("b", 2, 1)
    return clique_set(name, *members, groups=[group("g", ["b"], replicas=2)], replicas=replicas)


def assert_one_live_pod_per_slot(cluster):
    cluster.ever(is_live)
    live = {}
    for pod in cluster.history:
        slot = live.setdefault(pod["spec"].get("hostname", pod["metadata"]["name"]), set())
        (slot.add if is_live(pod) and not pod["gone"] else slot.discard)(pod["metadata"]["uid"])
        assert len(slot) <= 1


def wait_until_quiet(cluster, name):
    """Sets are taken in order, so once a new one has its status the others have had their turn."""
    cluster.create(clique_set(name, clique("a"), replicas=0))
    until(lambda: cluster.status("PodCliqueSet", name))


def test_a_restart_and_an_equivalent_edit_write_nothing(cluster, proxy, operator):
    cluster.add_rack(1)
    volumes = [{"name": name, "emptyDir": {}} for name in "xy"]
    cluster.create(clique_set("s", clique("a", 2, pod=pod_spec(volumes=volumes))))
    cluster.create(workload("t"))
    before = uids(cluster.wait_ready("s", 2) + cluster.wait_ready("t", 7))
    operator.stop()
    proxy.writes.clear()
    operator.start()
    wait_until_quiet(cluster, "marker")
    cluster.update(clique_set("s", clique("a", 2, pod=pod_spec(volumes=volumes[::-1]))))
    cluster.wait_ready("s", 2)
    operator.stop()
    paths = [path for _, path, _ in proxy.writes]
    paths.remove(cluster.path("ControllerRevision"))  # The marker's.
    assert paths == [cluster.path("PodCliqueSet", name, "status") for name in ("marker", "s")]
    assert uids(cluster.pods()) == before


def test_a_lagging_watch_and_lost_replies_double_no_pod(cluster, proxy, operator):
    cluster.add_rack(1)
    turn = itertools.count()
    proxy.frozen.add("pods")

    def fault(request):
        # Were the Lease the only writer left, every renewal could be the third write.
        is_counted = request.method != "GET" and "/leases/" not in request.path
        return is_counted and next(turn) % 3 == 0 and "lose reply"

    proxy.fault = fault
    cluster.create(workload())
    until(lambda: len(cluster.pods()) == 7)
    proxy.frozen.clear()
    cluster.wait_ready("s", 7)
    assert len(cluster.ever(is_live)) == 7
    assert proxy.created_pods(status=409)


def test_a_pod_deleted_before_the_watch_shows_it_is_replaced(cluster, proxy, operator):
    cluster.add_rack(1)
    proxy.frozen.add("pods")
    cluster.create(clique_set("s", clique("a", 3)))
    until(lambda: len(cluster.bound()) == 3)
    cluster.delete("Pod", cluster.pod("s-0-a-1")["metadata"]["name"], gracePeriodSeconds=0)
    proxy.frozen.clear()
    cluster.wait_ready("s", 3)
    assert_one_live_pod_per_slot(cluster)


def test_a_deleted_set_gets_nothing_new_even_if_its_watch_lags(cluster, proxy, operator):
    cluster.add_rack(1)
    cluster.create(workload())
    before = uids(cluster.wait_ready("s", 7))
    # The loss of its Service is then the first news of it.
    proxy.frozen |= {"podcliquesets", "podcliques", "podcliquescalinggroups", "podgangs", "pods"}
    requests = []
    proxy.fault = lambda request: requests.append((request.method, request.path))
    cluster.delete("PodCliqueSet", "s")
    until(lambda: ("GET", cluster.path("PodCliqueSet", "s")) in requests)
    until(lambda: not cluster.list("Pod"))
    operator.stop()
    assert [path for method, path in requests if method == "POST" and "events" not in path] == []
    assert uids(cluster.ever(is_live)) == before


def test_a_kill_in_mid_launch_loses_and_doubles_no_pod(cluster, operator):
    cluster.add_rack(2)
    cluster.create(workload(replicas=10))
    until(lambda: len(cluster.history) > 10)
    operator.stop(signal.SIGKILL)
    operator.start()
    cluster.wait_ready("s", 70)
    assert len(cluster.ever(is_live)) == 70


def test_throttling_errors_and_a_rotated_token_only_slow_it_down(cluster, proxy, operator):
    statuses = itertools.cycle([429, None, None, 500, None, None, None])
    given = []

    def overloaded(request):
        if request.method != "GET" and (status := next(statuses)):
            given.append(status)
            return web.json_response({"message": "busy"}, status=status)
        return None

    cluster.add_rack(1)
    proxy.fault = overloaded
    proxy.rotate_token()
    cluster.create(workload())
    pods = cluster.wait_ready("s", 7)
    assert_one_live_pod_per_slot(cluster)
    assert {429, 500} <= set(given)
    assert uids(cluster.ever(bool)) == uids(pods)


def test_an_outage_that_outlasts_kopfs_own_retries_is_survived(cluster, proxy, operator):
    tries = []

    def down(request):
        if "kopf" in request.headers["User-Agent"]:
            tries.append(request)
        return web.json_response({"message": "down"}, status=503)

    cluster.add_rack(1)
    cluster.create(workload("before"))
    before = uids(cluster.wait_ready("before", 7))
    proxy.fault = down
    proxy.drop_connections()
    cluster.create(workload("during"))
    until(lambda: len(tries) > 10)
    proxy.fault = lambda request: None
    cluster.wait_ready("during", 7)
    assert uids(cluster.pods("before")) == before
    assert len(cluster.ever(bool)) == 14


def test_a_set_that_waits_on_a_quota_stops_writing(cluster, proxy, operator):
    cluster.set_quota(quota(2))
    cluster.create(clique_set("s", clique("a", 3)))
    cluster.wait_reason("s", "PodCreationFailed")
    until(lambda: cluster.status("ResourceQuota", "limit")["used"] == {"pods": "0"})
    wait_until_quiet(cluster, "marker")
    assert len(proxy.created_pods()) == 2


def test_one_bad_set_hurts_only_itself(cluster, proxy, operator):
    def broken(request):
        if "/podcliquesets/bad" in request.path:
            return web.json_response({"message": "no"}, status=429, headers={"Retry-After": "60"})
        return None

    cluster.add_rack(1)
    proxy.fault = broken
    cluster.create(workload("bad"))
    cluster.create(clique_set("garbled", clique("a", pod={"containers": [[{"env": 1}]]})))
    cluster.create(clique_set("huge", clique("a", 100_000), replicas=100_000))
    cluster.create(workload("good"))
    cluster.wait_ready("good", 7)
    cluster.wait_reason("garbled", "InvalidSpec", "podSpec.containers[0]")
    cluster.wait_reason("huge", "InvalidSpec", "the limit is 100,000")
