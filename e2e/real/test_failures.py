"""Why a run failed, as real kubelets tell it, and a spare that takes over from a dead node."""

from e2e.cluster import until
from e2e.real.workloads import OBEDIENT, container, shell
from tests.builders import clique, clique_set, homes

# Rank 0 holds a connection to rank 1, and fails as soon as that closes.
COUPLED = f"""
if [ $GANGOP_RANK = 1 ]; then (sleep infinity | nc -l -p 7000 &); {OBEDIENT} fi
trap "exit 143" TERM
until nc $GANGOP_PCLQ_NAME-1.$GANGOP_HEADLESS_SERVICE 7000 -e sh -c 'echo up >/tmp/up; cat'
do [ ! -e /tmp/up ] || break; sleep 0.2; done &
wait; echo "Connection closed by peer"; exit 1
"""


def run(pod, ranks=2, completion=None, **recovery):
    spec = {"completion": completion or {}}
    return clique_set("s", clique("w", ranks, pod=pod), spec=spec, recovery=recovery)


def gang_spec(cluster):
    return cluster.get("PodGang", "s-0")["spec"]


def test_the_rank_that_failed_first_is_named_with_its_last_words(cluster):
    pod = shell(COUPLED, restartPolicy="Never")
    cluster.create(run(pod, rules=[{"exitCodes": [42], "action": "Fail"}]))
    peer, first = (cluster.wait_running(f"s-0-w-{rank}") for rank in range(2))
    cluster.execute(peer, "until [ -e /tmp/up ]; do sleep 0.2; done")
    cluster.end(first, 3, "loss is NaN")
    second = cluster.wait_running("s-0-w-1", in_attempt=2)
    assert not cluster.get("Pod", first["metadata"]["name"])
    failure = gang_spec(cluster)["lastFailure"]
    facts = [failure[key] for key in ("rank", "node", "exitCode", "lastWords")]
    assert facts == [1, first["spec"]["nodeName"], 3, "loss is NaN"]
    assert second["spec"]["nodeName"] != first["spec"]["nodeName"]
    cluster.end(second, 42, "no such dataset")
    assert "exit code 42, no such dataset" in cluster.wait_condition("s", "Failed")["message"]


def test_a_trainer_is_judged_beside_a_proxy_that_never_ends(cluster):
    pod = shell(OBEDIENT, container(name="proxy"), restartPolicy="Never")
    cluster.create(run(pod, ranks=1))
    cluster.end(cluster.wait_running("s-0-w-0"), 1)
    cluster.end(cluster.wait_running("s-0-w-0", in_attempt=2), 0)
    cluster.wait_reason("s", "WaitingForContainers", "proxy still runs")
    cluster.update(run(pod, ranks=1, completion={"containers": ["main"]}))
    cluster.wait_condition("s", "Complete")
    until(lambda: not cluster.pods())


def test_a_rule_sees_a_container_that_the_kubelet_has_restarted(cluster):
    rules = {"rules": [{"exitCodes": [42], "action": "Fail"}]}
    cluster.create(clique_set("s", clique("w", pod=shell(OBEDIENT)), recovery=rules))
    cluster.end(cluster.wait_running("s-0-w-0"), 42, "bad licence")
    assert cluster.wait_condition("s", "Failed")["reason"] == "FailedByRule"
    assert gang_spec(cluster)["lastFailure"]["lastWords"] == "bad licence"


def test_a_gang_that_loses_a_node_goes_on_on_its_spare(cluster, expendable):
    pod = cluster.in_slot(shell(restartPolicy="Never"))
    cluster.offer(cluster.nodes[0], expendable.name)
    cluster.create(run(pod, spares=1, nodeLostAfter="1s", maxRestarts=0))
    cluster.wait_ready("s", 2)
    cluster.offer(cluster.nodes[1])
    until(
        lambda: [
            p for p in cluster.list("Pod", "gangop.io/spare") if p["status"]["phase"] == "Running"
        ]
    )
    expendable.power_off()
    cluster.wait_node(expendable.name, ready=False)
    after = [cluster.wait_running(f"s-0-w-{rank}", in_attempt=2) for rank in range(2)]
    assert sorted(homes(after).values()) == sorted(cluster.nodes[:2])
    assert gang_spec(cluster)["lastFailure"]["disruption"] == "NodeLost"
