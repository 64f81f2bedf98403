"""A rollout of servers that take a moment to load, behind a real readiness probe."""

from e2e.cluster import until
from e2e.real.view import state
from e2e.real.workloads import IDLE, shell
from tests.builders import clique, clique_set, is_live, is_ready, uids

ASK = "wget -q -O - http://localhost/version"


def release(version, *, loads=True):
    load = f"echo {version} >/tmp/version" if loads else "true"
    pod = shell(f"httpd -h /tmp; {load}; {IDLE}", ready=ASK)
    return clique_set("s", clique("server", 3, 2, pod=pod))


def test_a_rollout_stops_at_a_release_that_never_serves_and_ends_with_one_that_does(cluster):
    cluster.create(release(1))
    first = uids(cluster.wait_ready("s", 3))
    since = cluster.mark()
    cluster.update(release(2, loads=False))
    (broken,) = until(
        lambda: [p for p in cluster.pods() if not uids([p]) & first and state(p, "running")]
    )
    cluster.wait_event(broken["metadata"]["name"], "Unhealthy")
    assert len(uids(cluster.pods()) & first) == 2

    cluster.update(release(3))
    until(lambda: not uids(cluster.pods()) & (first | uids([broken])), "the rollout", longer=60)
    assert [cluster.execute(pod, ASK) for pod in cluster.wait_ready("s", 3)] == ["3\n"] * 3

    def two_serve(pods):
        assert sum(is_live(pod) and is_ready(pod) for pod in pods) >= 2

    cluster.replay(two_serve, since)
