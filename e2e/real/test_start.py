"""How a gang's containers find each other, and what holds them until they may start."""

from e2e.real.view import state
from e2e.real.workloads import IDLE, container, shell
from tests.builders import clique, clique_set, homes, is_ready

SERVE = "mkdir /tmp/www; hostname >/tmp/www/name; httpd -h /tmp/www"


def test_peers_reach_each_other_by_name_before_any_is_ready(cluster):
    # A pod has its own name in /etc/hosts, so the leader must need another to be ready.
    ask = 'wget -q -O /tmp/leader "http://$GANGOP_LEADER_ADDRESS/name"'
    ask += ' && wget -q -O - "http://s-0-w-0.$GANGOP_HEADLESS_SERVICE/name"'
    pod = cluster.in_slot(shell(f"{SERVE}; {IDLE}", ready=ask))
    cluster.offer(*cluster.nodes)
    cluster.create(clique_set("s", clique("leader", pod=pod), clique("w", 2, pod=pod)))
    pods = cluster.wait_ready("s", 3)
    assert sorted(homes(pods).values()) == cluster.nodes
    heard = {cluster.execute(pod, "echo $GANGOP_RANK $(cat /tmp/leader)") for pod in pods}
    assert heard == {f"{rank} s-0-leader-0\n" for rank in range(3)}


def test_the_start_barrier_holds_a_container_until_the_clique_before_is_ready(cluster):
    first, then = clique("first", pod=shell(ready="test -e /tmp/go")), clique("then", pod=shell())
    cluster.create(clique_set("s", first, then, cliqueStartupType="CliqueStartupTypeInOrder"))
    cluster.wait_running("s-0-then-0", "gangop-wait")
    early = cluster.wait_running("s-0-first-0")
    cluster.wait_reason("s", "WaitingForStartupOrder")
    held = cluster.pod("s-0-then-0")
    assert cluster.execute(held, "id -u; cat /gangop/released", "gangop-wait") == "65534\nfalse"
    assert not cluster.ever(lambda pod: state(pod, "terminated", "gangop-wait") or is_ready(pod))
    cluster.touch(early, "/tmp/go")
    cluster.wait_ready("s", 2)


def test_a_preflight_talks_to_its_peers_and_a_node_that_fails_it_is_left(cluster):
    bad, *good = cluster.nodes
    script = f"""
    trap "exit 143" TERM
    if [ $NODE = {bad} ]; then
      until [ -e /tmp/go ]; do sleep 0.2; done
      echo "no link on $NODE" >/dev/termination-log
      exit 3
    fi
    {SERVE}
    for peer in $(echo $GANGOP_PEERS | tr , ' '); do
      until timeout 2 wget -q -O - http://$peer/name >>/tmp/heard; do sleep 0.2; done
    done
    echo heard $(cat /tmp/heard)
    until [ -e /tmp/go ]; do sleep 0.2; done
    """
    node = {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
    check = container(script, env=[node])
    del check["name"]
    cluster.offer(bad, good[0])
    pod = cluster.in_slot(shell(terminationGracePeriodSeconds=3))
    cluster.create(clique_set("s", clique("w", 2, pod=pod), preflight=check))
    name = "gangop-preflight"
    pods = [cluster.wait_running(f"s-0-w-{k}", name) for k in range(2)]
    cluster.offer(good[1])
    cluster.touch(next(pod for pod in pods if pod["spec"]["nodeName"] == bad), "/tmp/go", name)
    assert (
        f"exit code 3, no link on {bad}"
        in cluster.wait_event("s-0", "PreflightFailed")[0]["message"]
    )

    pods = [cluster.wait_running(f"s-0-w-{k}", name, in_attempt=2) for k in range(2)]
    assert sorted(homes(pods).values()) == good
    for pod in pods:
        cluster.wait_logged(pod, "heard s-0-w-0 s-0-w-1", name)
    cluster.touch(pods[0], "/tmp/go", name)
    cluster.wait_running("s-0-w-0", "gangop-wait")
    assert not cluster.ever(lambda pod: state(pod, "running"))
    cluster.touch(pods[1], "/tmp/go", name)
    cluster.wait_ready("s", 2)
