"""The memory of bad nodes, under the shipped roles."""

import json
import re
from datetime import UTC, datetime

from click.testing import CliRunner

from e2e.cluster import until
from e2e.test_leadership import fetch, free_ports
from gangop.cli.main import main
from tests.builders import failure, gang


def test_a_node_stays_suspect_after_its_gangs_and_the_operator_have_gone(
    cluster, idle_operator, kubeconfig
):
    def status(*flags):
        words = ["status", "-n", cluster.namespace, "--kubeconfig", str(kubeconfig), *flags]
        return CliRunner().invoke(main, words, catch_exceptions=False).stdout

    def suspects():
        return [each["name"] for each in json.loads(status("-ojson")).get("suspectNodes", ())]

    def nodes_of(name, pods):
        cluster.create(gang(name, pods))
        return {pod["spec"]["nodeName"] for pod in cluster.wait_ready(name, pods)}

    def remove(name):
        cluster.delete("PodCliqueSet", name)
        until(lambda: not cluster.list("Pod"))

    bad, good = cluster.add_rack(2)
    idle_operator.start()
    for name in ("a", "b", "c"):
        assert nodes_of(name, 1) == {bad}
        failed = failure(bad, datetime.now(UTC))
        cluster.patch("PodGang", f"{name}-0", {"spec": {"lastFailure": failed}})
        remove(name)
    until(lambda: suspects() == [bad])
    assert f"failed first on the node {bad}" in status()
    read = "get", "configmap/gangop-nodes", "--namespace=gangop-system", "--as=anyone"
    assert cluster.kubectl(*read).returncode == 0

    idle_operator.stop()
    cluster.create(gang("d", 1))
    (port,) = free_ports(1)
    idle_operator.start(GANGOP_HEALTH_ADDRESS=f"127.0.0.1:{port}")
    assert cluster.wait_ready("d", 1)[0]["spec"]["nodeName"] == good
    assert re.search(r"^gangop_suspect_nodes\S* 1.0$", fetch(port, "/metrics")[1], re.MULTILINE)
    assert nodes_of("e", 1) == {bad}
    assert not cluster.get("Node", bad)["spec"].get("unschedulable")
    cluster.delete("Node", bad)
    until(lambda: not suspects())
