"""`gangop install`, and finding what it installed, against the API server in memory."""

import json
import os
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from gangop.api import crds, names
from gangop.kube.client import ApiError
from gangop.operator.process import main
from tests.builders import gang, plain_pod
from tests.commands import gangop, in_memory
from tests.simulator import clock
from tests.simulator.api import parse
from tests.simulator.link import Link, Weather


@pytest.fixture
def api(monkeypatch):
    made = in_memory(monkeypatch)
    monkeypatch.setattr(crds, "files", dict)  # Writing them takes most of an install's time.
    monkeypatch.delenv("GANGOP_OPERATOR_NAMESPACE", raising=False)
    for name in "a", "b":
        made.create("namespaces", {"metadata": {"name": name}})

    async def apply(self, path, body, manager):
        """With one manager, an apply replaces the object."""
        plural, namespace, name, _ = parse(path)
        if old := made.get(plural, namespace, name):
            made.delete(plural, old)
        return made.create(plural, body, namespace)

    monkeypatch.setattr(Link, "apply", apply)
    return made


def install(*flags):
    done = gangop("install", "--apply", *flags)
    assert done.exit_code == 0, done.stderr
    return done


def lease(api, namespace, holder="shell_x_1", age=0):
    renewed = (datetime.now(UTC) - timedelta(seconds=age)).isoformat()
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": renewed}
    api.create("leases", {"metadata": {"name": "gangop"}, "spec": spec}, namespace)


def deployment(api):
    return api.get("deployments", "gangop-system", "gangop")


def container(api):
    return deployment(api)["spec"]["template"]["spec"]["containers"][0]


def writes_everywhere(api):
    return api.get("clusterrolebindings", "", "gangop-workloads") is not None


@pytest.mark.parametrize(("held", "home"), [("default", "gangop-system"), ("gangop-system", "ops")])
def test_it_will_not_install_a_second_leader(api, held, home):
    lease(api, held)
    done = gangop("install", "--apply", "-n", home)
    assert (done.exit_code, api.all("deployments")) == (1, [])
    assert f"shell_x_1 holds the Lease {held}/gangop" in done.stderr
    install("-n", held)


@pytest.mark.parametrize("state", [{"holder": ""}, {"age": 60}])
def test_an_operator_that_has_gone_is_no_obstacle(api, state):
    lease(api, "default", **state)
    install()


def test_an_operator_in_a_shell_and_explain_follow_the_install(api):
    async def home(*taps):
        outside = SimpleNamespace(is_service_account=False)
        return await main._home(Link(api, Weather(0), taps), outside)

    async def forbid(*_):
        raise ApiError(403, "Forbidden", "no")

    assert clock.run(home()) == "default"
    install("-n", "ops")
    assert (clock.run(home()), clock.run(home(forbid))) == ("ops", "gangop-system")
    lease(api, "ops", age=600)
    api.create("podcliquesets", gang("s", 1), "default")
    (chain,) = json.loads(gangop("explain", "s", "-o", "json").stdout)["chains"]
    assert chain["causes"][0].startswith("The Lease ops/gangop was last renewed")
    commands = [command for remedy in chain["remedies"] for command in remedy["commands"]]
    assert commands
    assert all("-n ops" in command for command in commands)


def test_an_upgrade_keeps_what_it_is_not_given(api):
    flags = "--replicas=3", "--watch-namespace=a,b", "--image-pull-secret=pull"
    install("--image=v1", "--env=A=$(secret)$$", "--env=B=", *flags)
    before = deployment(api)["spec"]
    said = install().stderr
    assert (deployment(api)["spec"], writes_everywhere(api)) == (before, False)
    assert ('image "v1"' in said, "env A" in said, "(secret)" in said) == (True, True, False)

    install("--image=v2", "--env=A-", "--env=C=1", "--watch-namespace=b")
    assert [each["name"] for each in container(api)["env"]] == ["HOME", "B", "C"]
    assert (container(api)["image"], container(api)["args"][3:]) == ("v2", ["b"])

    api.delete("deployments", deployment(api))
    install("--image=v2")
    assert not writes_everywhere(api)
    install("--image=v2", "--reset-values")
    assert writes_everywhere(api)


def test_kept_values_are_checked_with_the_new_ones(api):
    install("--env=GANGOP_LEADER_ELECTION=false", "--replicas=1")
    done = gangop("install", "--apply", "--replicas=2")
    assert (done.exit_code, "--env NAME- removes it" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--watch-namespace=", "It is empty"),
        ("--watch-namespace=,", "It is empty"),
        ("--env=GANGOP_LEADER_ELECTION=false", "all 2 replicas lead"),
        ("--env=GANGOP_WATCH_TIMEOUT=80s", "under 90s"),
        ("--env=GANGOP_HEALTH_ADDRESS=:9090", "probes"),
        ("--env=GANGOP_KUBECONFIG=/x", "service account"),
        ("--env=OTEL_EXPORTER_OTLP_PROTOCOL=http/json", "use http/protobuf or grpc"),
        ("--env=OTEL_EXPORTER_OTLP_METRICS_PROTOCOL=x", "METRICS_PROTOCOL is x"),
        ("--env=OTEL_TRACES_EXPORTER=zipkin", "use otlp, console or none"),
        ("--env=OTEL_METRIC_EXPORT_INTERVAL=0", "milliseconds"),
        ("--env=GANGOP_LOG_LEVEL=loud", "'--env': GANGOP_LOG_LEVEL: 'loud' is not one of"),
        ("--chart=chart -n ops", "give Helm the values and the namespace"),
    ],
)
def test_what_would_not_work_is_refused(flags, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = gangop("install", *flags.split())
    assert (done.exit_code, done.stdout, os.listdir()) == (2, "", [])
    assert done.stderr.startswith("Usage: main install [OPTIONS]")
    assert words in done.stderr


def test_holders_can_be_released_in_some_namespaces_only(api):
    for namespace in "abc":
        pod = plain_pod("holder")
        pod["metadata"]["finalizers"] = [names.HOLDER_FINALIZER]
        api.create("pods", pod, namespace)
    assert "off 2 holders" in gangop("release-holders", "-n", "a", "-n", "b").stdout
    assert "off 1 holders" in gangop("release-holders").stdout


def test_node_requests_are_turned_off_with_the_right_to_make_them_and_stay_off(api):
    def state():
        rules = api.get("clusterroles", "", "gangop-workloads")["rules"]
        verbs = {v for r in rules if "capacitybuffers" in r["resources"] for v in r["verbs"]}
        return "--node-requests=false" in container(api)["args"], verbs - {"patch"}

    install()
    assert state() == (False, {"create", "delete"})
    install("--node-requests=false")
    install()
    assert state() == (True, {"delete"})
    api.delete("deployments", deployment(api))
    install()
    assert state() == (True, {"delete"})


@pytest.mark.parametrize("command", ["uninstall", "release-holders"])
def test_an_uninstall_withdraws_the_requests_for_nodes(api, command):
    install()
    for plural in "capacitybuffers", "podtemplates":
        for name, labels in ("ours", {names.NODE_REQUEST: "s-0"}), ("theirs", {}):
            api.create(plural, {"metadata": {"name": name, "labels": labels}}, "a")
    assert gangop(command).exit_code == 0
    left = api.all("capacitybuffers") + api.all("podtemplates")
    assert [each["metadata"]["name"] for each in left] == ["theirs", "theirs"]
