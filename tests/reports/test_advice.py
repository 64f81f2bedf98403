"""What is printed must suit the reader's rights, and the cause at hand."""

import re
import shlex

import pytest

from tests import commands
from tests.builders import clique, clique_set, gang, group, pod_spec
from tests.reports.breakages import fail, kill_node, nodes, refuse, set_status, start
from tests.reports.shell import opened
from tests.reports.test_remedies import remedies, waiting
from tests.reports.waits import service
from tests.simulator.world import NAMESPACE


def test_a_tenant_is_told_of_a_dead_node():
    with waiting("a_dead_node_and_a_free_one") as shell:
        shell.forbidden.add("nodes")
        said, report = shell.explain(), shell.explain("-o", "json")
        assert "slow to start" not in said and "kubectl logs" not in said
        assert "once Kubernetes evicts them" in said
        assert "administrator to bring n0 back" in said
        ((line,),) = (each["commands"] for each in remedies(report) if each["changes"])
        shell.run(line)
        shell.until(shell.is_up)


def test_a_tenant_is_told_of_each_dead_node_and_when_its_pods_are_replaced():
    with opened() as shell:
        start(shell, 3, gang("s", 3, recovery={"nodeLostAfter": "2m"}))
        for name in "s-0-w-0", "s-0-w-1":
            kill_node(shell, name)
            stale = {"type": "ContainersReady", "status": "True"}
            pod = shell.pod(name)
            set_status(shell, pod, conditions=[*pod["status"]["conditions"], stale])
        shell.wait(5)
        due = shell.explain("-o", "json")["chains"][0]["next"]
        shell.forbidden.add("nodes")
        assert "n0 and n1 are NotReady" in shell.explain()
        assert shell.explain("-o", "json")["chains"][0]["next"] == due


@pytest.mark.parametrize(("gpus", "freeing_helps"), [(8, False), (4, True)])
def test_a_tenant_is_told_to_have_nodes_freed_only_if_that_could_help(gpus, freeing_helps):
    with opened() as shell:
        nodes(shell, 1)
        shell.apply(gang("t", 1))
        shell.wait(5)
        shell.apply(clique_set("s", clique("w", pod=pod_spec(gpus))))
        shell.wait(5)
        shell.forbidden.add("nodes")
        assert ("free" in shell.explain()) == freeing_helps


def test_a_quota_is_named_with_its_amount_and_only_if_it_is_the_cause():
    with waiting("two_quotas_and_unlike_pods") as shell:
        first, *_ = remedies(shell.explain("-o", "json"))
        assert "the quota count to pods=3" in first["text"] and "administrator" in first["text"]
        assert "as soon as the quota has more room" in shell.explain()
    with waiting("a_policy") as shell:
        assert "quota" not in shell.explain()


@pytest.mark.parametrize(
    ("plural", "field", "said"),
    [
        ("priorityclasses", "priorityClassName", "no PriorityClass with name prdo was found"),
        ("serviceaccounts", "serviceAccountName", 'serviceaccount "prdo" not found'),
    ],
)
def test_a_misspelt_name_is_corrected_before_it_is_created(plural, field, said):
    with opened() as shell:
        nodes(shell, 1)
        where = NAMESPACE if plural == "serviceaccounts" else ""
        shell.api.create(plural, {"metadata": {"name": "prod"}}, where)
        refuse(shell, "pods", lambda _: said)
        shell.apply(gang("s", 1, pod={field: "prdo"}))
        shell.wait(10)
        first, second, *_ = remedies(shell.explain("-o", "json"))
    assert first["text"].startswith(f"If prod is meant, change {field} from prdo to prod")
    assert second["text"].startswith("If the name prdo is right, create")


def test_each_command_in_a_note_reaches_the_same_set():
    def printed(*words):
        said = commands.gangop(*words, "s", "-n", NAMESPACE, "--context=far").output
        found = re.findall("`(gangop .*?)`", " ".join(said.split()))
        assert found, said
        for line in found:
            assert {"s", "-n", NAMESPACE, "--context=far"} < set(shlex.split(line))
        return found

    with opened() as shell:
        start(shell, 2, service(1))
        shell.apply(service(2))
        shell.wait(60)
        printed("rollout", "undo", "--to-revision=9")
        printed("rollout", "undo")
        printed("rollout", "status", "--no-watch")
        shell.wait(60)
        shell.change("podcliquesets", "s", {"spec": {"template": service(1)["spec"]["template"]}})
        shell.wait(10)
        (release,) = printed("explain")
        printed("rollout", "restart")
        shell.run("gangop rollout pause s -n team")
        printed("resume")
        printed("rollout", "resume")
        shell.run(release)
        shell.wait(10)
        assert "pinned" not in shell.explain()


def test_a_gang_that_was_stopped_with_its_base_has_not_failed():
    groups = [group("g", ["w"], 2)]
    recovery = {"maxRestarts": 1, "onMemberLoss": "RestartGang"}
    with opened() as shell:
        start(shell, 4, clique_set("s", clique("a"), clique("w"), groups=groups, recovery=recovery))
        for _ in range(2):
            shell.until(shell.is_up)
            fail(shell, "s-0-a-0")
            shell.wait(30)
        said = shell.explain()
    assert "s-0-g-1 was stopped, as another gang has failed" in said
    assert "s-0 has failed too often" in said and "its 1 restart." in said
