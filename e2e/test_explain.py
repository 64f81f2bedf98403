"""The commands that look into a set, and those that steer it."""

import json
import shlex
import signal
import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner

from e2e.cluster import until
from e2e.conftest import GANGOP
from gangop.cli import completion
from gangop.cli.main import main
from gangop.sandbox import binaries
from gangop.sandbox.processes import spawn, stopping
from tests.builders import (
    claimer,
    clique,
    clique_set,
    compute_domain,
    gang,
    group,
    packed,
    pod_spec,
    quota,
    strategy,
    uids,
    version_of,
    versioned,
)


class User:
    def __init__(self, cluster, kubeconfig, home):
        self.cluster = cluster
        self.environment = {
            "KUBECONFIG": str(kubeconfig),
            "GANGOP_OPERATOR_NAMESPACE": cluster.namespace,  # Clear of other tests' Leases.
            "HOME": str(home),
            "PATH": str(binaries.fetch()),
        }

    def gangop(self, *words, code=0):
        words = ["-n", self.cluster.namespace, *words]
        result = CliRunner().invoke(main, words, env=self.environment, catch_exceptions=False)
        assert code in (None, result.exit_code), result.output
        return result

    def explain(self, name, reason):
        """The chain that ends in this reason, once there is one."""

        def found():
            report = json.loads(self.gangop("explain", name, "-o", "json", code=None).stdout)
            return next((c for c in report["chains"] if c["links"][-1]["reason"] == reason), None)

        chain = until(found, reason)
        print(self.gangop("explain", name, code=3).stdout)
        return chain

    def follow(self, chain):
        """Runs the first remedy that changes something, as it is printed."""
        for command in next(each for each in chain["remedies"] if each["changes"])["commands"]:
            if command.startswith("gangop "):
                self.gangop(*shlex.split(command)[1:])
            else:
                subprocess.run(["/bin/sh", "-c", command], env=self.environment, check=True)


@pytest.fixture
def user(cluster, kubeconfig, tmp_path):
    return User(cluster, kubeconfig, tmp_path)


def test_five_breakages_each_get_a_cause_and_a_remedy_that_works(cluster, operator, user):
    def mend(chain, name, pods):
        user.follow(chain)
        cluster.wait_ready(name, pods)
        until(lambda: user.gangop("explain", name, code=None).exit_code == 0, "no wait")

    # 1. A node of the only rack that is large enough is cordoned.
    nodes = cluster.add_rack(3, "b")
    cluster.add_rack(1, "a")
    cluster.cordon(nodes[1:2])
    lead, worker = clique("lead", 2, pod=pod_spec(gpus=4)), clique("w", pod=pod_spec(gpus=4))
    members = lead, worker, clique("side")
    groups = [group("g", ["side"], 2)]
    cluster.create(clique_set("llm", *members, groups=groups, **packed("nvlink")))
    cluster.wait_reason("llm-0-g-1", "WaitingForBaseGang", kind="PodGang")
    chain = user.explain("llm", "InsufficientCapacity")
    assert chain["links"][0]["reason"] == "WaitingForBaseGang"
    assert f"{nodes[1]} is cordoned." in chain["causes"]
    mend(chain, "llm", 5)

    # 2. Another set holds the GPUs.
    cluster.create(gang("late", 2))
    chain = user.explain("late", "InsufficientCapacity")
    assert f"used by the PodCliqueSet {cluster.namespace}/llm" in chain["causes"][1]
    mend(chain, "late", 2)
    assert user.explain("llm", "Suspended")["remedies"][0]["commands"][0].startswith(
        "gangop resume"
    )

    # 3. A ComputeDomain wants more nodes than there are pods.
    cluster.create(compute_domain("rack", 3))
    cluster.create(claimer("mesh", 2))
    chain = user.explain("mesh", "ComputeDomainUnsatisfiable")
    assert "only 2 pods claim it" in chain["links"][0]["message"]
    mend(chain, "mesh", 2)

    # 4. A new revision crashes.
    cluster.create(clique_set("web", clique("w", 2, 1, pod=versioned(1, gpus=0))))
    cluster.wait_ready("web", 2)
    crash = {"sandbox.gangop.io/behavior": "crash"}
    cluster.update(
        clique_set("web", clique("w", 2, 1, pod=versioned(2, gpus=0), annotations=crash))
    )
    cluster.wait_reason("web", "RollingUpdate", "CrashLoopBackOff")
    chain = user.explain("web", "WaitingForReadiness")
    assert "container main: CrashLoopBackOff" in chain["causes"][0]
    mend(chain, "web", 2)
    assert set(map(version_of, cluster.pods("web-"))) == {"1"}

    # 5. The quota is too small for the gang.
    cluster.set_quota(quota(7))
    cluster.create(clique_set("more", clique("w", 3)))
    chain = user.explain("more", "PodCreationFailed")
    assert "exceeded quota: limit" in chain["links"][0]["message"]
    mend(chain, "more", 3)


def test_a_day_with_a_set(cluster, idle_operator, user, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("gangop.cli.explain.CATCH_UP_SECONDS", 0)
    nodes = cluster.add_rack(2)
    cluster.create(clique_set("s", clique("w", 2, 1), spec=strategy(maxUnavailable=1)))
    assert "OperatorNotRunning" in user.gangop("explain", "pcs/s", code=3).stdout
    assert "no PodCliqueSet t in" in user.gangop("explain", "t", code=1).stderr
    user.gangop("rollout", "status", "s", "--timeout=200ms", code=3)

    log = tmp_path / "watch.log"
    command = [*GANGOP, "status", "--watch", "-n", cluster.namespace]
    with stopping(spawn(command, log, user.environment), grace=5) as watcher:
        idle_operator.start()
        user.gangop("rollout", "status", "s", "--timeout=60s")
        first = cluster.wait_ready("s", 2)
        until(lambda: "2/2    2/2" in log.read_text(), "the watch")
        watcher.send_signal(signal.SIGINT)
        assert watcher.wait(30) == 130
    (row,) = yaml.safe_load(user.gangop("status", "-o", "yaml").stdout)["items"]
    assert (row["state"], row["gangs"][0]["cliques"][0]["readyPods"]) == ("Ready", 2)
    assert f"{cluster.namespace}/s" in user.gangop("status", "-A").stdout
    assert "readiness" in user.gangop("timeline", "s").stdout
    user.gangop("timeline", "s", "--html", str(tmp_path / "s.html"))
    assert all(node in (tmp_path / "s.html").read_text() for node in nodes)
    user.gangop("timeline", "s", "--html", str(tmp_path / "no" / "s.html"), code=1)

    assert "no earlier revision" in user.gangop("rollout", "undo", "s", code=1).stderr
    user.gangop("rollout", "restart", "s")
    user.gangop("rollout", "status", "s", "--timeout=60s")
    assert not uids(first) & uids(cluster.pods())
    user.gangop("rollout", "pause", "s")
    assert "paused" in user.gangop("rollout", "restart", "s", code=1).stderr
    user.gangop("rollout", "undo", "s", "--to-revision=1")
    assert "RolloutPaused" in user.gangop("rollout", "status", "s", code=3).stdout
    user.gangop("rollout", "resume", "s")
    user.gangop("rollout", "status", "s", "--timeout=60s")
    history = json.loads(user.gangop("rollout", "history", "s", "-o", "json").stdout)["items"]
    assert history[-1]["roles"] == ["current", "stable", "pinned"]
    user.gangop("rollout", "undo", "s", "--clear")
    user.gangop("suspend", "s")
    cluster.wait_condition("s", "Suspended")
    user.gangop("resume", "s")
    cluster.wait_ready("s", 2)
    written = cluster.get("PodCliqueSet", "s")["spec"]["updateStrategy"]
    assert written == {"type": "RollingRecreate", "maxUnavailable": 1}
    grown = cluster.get("PodCliqueSet", "s")
    grown["spec"]["template"]["cliques"].append(clique("added"))
    cluster.update(grown)
    assert (
        "other cliques"
        in user.gangop("rollout", "undo", "s", "--to-revision=" + history[0]["name"], code=1).stderr
    )

    monkeypatch.setenv("KUBECONFIG", user.environment["KUBECONFIG"])
    monkeypatch.setattr(sys, "argv", ["", "-n", cluster.namespace, "rollout", "undo", "pcs/"])
    capsys.readouterr()
    completion.for_kubectl()
    assert capsys.readouterr().out == "pcs/s\n:4\n"

    spec = {"holderIdentity": "a", "renewTime": "2020-01-01T00:00:00.000000Z"}
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": spec}
    cluster.kubectl("create", "-f", "-", body=lease | {"metadata": {"name": "gangop"}})
    assert "The operator is not running" in user.gangop("status").stdout

    # A tenant, who may read nothing but the sets and gangs of one namespace.
    cluster.create(gang("big", 3))
    cluster.wait_reason("big", "InsufficientCapacity")
    account = f"--serviceaccount={cluster.namespace}:default"
    cluster.kubectl("create", "role", "r", "--verb=get,list", "--resource=pcs,podgangs")
    cluster.kubectl("create", "rolebinding", "r", "--role=r", account)
    config = json.loads(cluster.kubectl("config", "view", "--flatten", "--minify", "-ojson").stdout)
    config["users"][0]["user"] = {"token": cluster.kubectl("create", "token", "default").stdout}
    (tmp_path / "tenant").write_text(json.dumps(config))
    tenant = User(cluster, tmp_path / "tenant", tmp_path)
    until(lambda: tenant.gangop("status", code=None).exit_code == 0, "the role")
    words = tenant.gangop("explain", "big", code=3).stdout
    assert "the cluster has 2" in words
    assert "You may not list nodes" in words
    assert "forbidden" in tenant.gangop("suspend", "big", code=1).stderr
