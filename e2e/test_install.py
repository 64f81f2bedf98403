"""The manifests, the chart and the wheel, on a real API server."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner

from e2e.cluster import until
from e2e.conftest import ROOT, as_operator
from gangop.cli.main import main
from gangop.cli.sandbox import prepare
from gangop.install import manifests
from gangop.sandbox import binaries, lifecycle
from tests.builders import clique, clique_set

ODD = 'a: "b" {{ x }} $(HOME) \\ # é 🙂\n- c'


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def gangop(*arguments):
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.fixture(scope="module")
def helm(tmp_path_factory):
    home = tmp_path_factory.mktemp("helm")
    gangop("install", "--chart", home / "chart")
    environment = os.environ | {f"HELM_{n}_HOME": str(home) for n in ("CACHE", "CONFIG", "DATA")}
    program = binaries.tools("kubernetes-helm=4") / "helm"
    return lambda *arguments: run(program, *arguments, env=environment, cwd=home)


@pytest.mark.parametrize(
    "values",
    [{}, {"watchNamespaces": ["a", "123"], "env": {"X": ODD, "A": 1}, "nodeRequests": False}],
)
def test_the_chart_gives_what_install_prints(helm, tmp_path, values):
    (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
    helm("lint", "--strict", "./chart", "-f", tmp_path / "values.yaml")
    text = helm(
        "template",
        "x",
        "./chart",
        "-n",
        "ops",
        "--no-hooks",
        "--kube-version=1.34.3",
        "-f",
        tmp_path / "values.yaml",
    )
    rendered = list(filter(None, yaml.safe_load_all(text)))
    for each in rendered:
        each["metadata"].pop("annotations", None)
    printed = [each for each in manifests.objects("ops", values) if each["kind"] != "Namespace"]
    assert sorted(map(canonical, rendered)) == sorted(map(canonical, printed))
    (deployment,) = (each for each in printed if each["kind"] == "Deployment")
    given = deployment["spec"]["template"]["spec"]["containers"][0]["env"]
    assert not values or {"name": "X", "value": ODD.replace("$", "$$")} in given


def canonical(body):
    return json.dumps(body, sort_keys=True)


def test_a_cluster_goes_from_helm_to_install_to_nothing(helm, tmp_path, idle_operator):
    options = prepare(racks=1, nodes_per_rack=2, rdma="plain", start_seconds=0)
    options.definitions.clear()
    with lifecycle.temporary(tmp_path / "sandbox", options) as layout:
        access = f"--kubeconfig={layout.kubeconfig}"

        def kubectl(*arguments):
            return run(layout.bin / "kubectl", access, f"--cache-dir={tmp_path}", *arguments)

        def names(kind, *selector):
            return kubectl("get", kind, "-A", "-o", "name", *selector).split()

        kubectl("create", "-f", ROOT / "crds")
        flags = (
            "--create-namespace",
            "--wait",
            "--take-ownership",
            "--set=watchNamespaces={default}",
        )
        helm("install", "x", "./chart", access, "-n", "ops", *flags)
        assert "Use `helm" in CliRunner().invoke(main, ["uninstall", access, "-n", "ops"]).output
        hooks = helm("get", "hooks", "x", access, "-n", "ops")
        (tmp_path / "hooks.yaml").write_text(hooks)
        kubectl("create", "--dry-run=server", "-f", tmp_path / "hooks.yaml")
        by_kind = {each["kind"]: each for each in yaml.safe_load_all(hooks) if each}
        assert "ClusterRoleBinding" not in by_kind
        assert by_kind["RoleBinding"]["metadata"]["namespace"] == "default"
        job = by_kind["Job"]
        assert job["spec"]["template"]["spec"]["containers"][0]["args"][-1] == "default"
        assert job["spec"]["activeDeadlineSeconds"]
        assert "hook-failed" in job["metadata"]["annotations"]["helm.sh/hook-delete-policy"]
        helm("uninstall", "x", access, "-n", "ops", "--no-hooks")
        assert "customresourcedefinition.apiextensions.k8s.io/podgangs.gangop.io" in names("crd")

        # Its namespace enforces the restricted level, so a pod that is ready has passed that.
        gangop("install", "--apply", "--image=x", access)
        kubectl("-n", "gangop-system", "rollout", "status", "deployment/gangop", "--timeout=60s")
        assert (
            "-n gangop-system" in CliRunner().invoke(main, ["uninstall", access, "-n", "x"]).output
        )
        gangop("install", "--apply", "--image=x", "--watch-namespace=default", access)
        gangop("install", "--apply", "--image=y", access)
        account = "--as=system:serviceaccount:gangop-system:gangop"
        with pytest.raises(AssertionError, match="no"):
            kubectl("auth", "can-i", "create", "pods", "-n", "ops", account)

        idle_operator.kubeconfig = as_operator(layout.kubeconfig, tmp_path)
        idle_operator.start("--watch-namespace=default")
        for namespace in "ops", "default":
            kubectl("apply", "-n", namespace, "-f", ROOT / "examples/gpu-shares.yaml")
        kubectl("wait", "pcs/small-models", "--for=condition=Ready", "--timeout=60s")
        assert len(names("podgangs")) == 1
        idle_operator.stop()

        workloads = [name for name in names("pods") if not name.startswith("pod/gangop-")]
        gangop("uninstall", access)
        assert names("pods") == workloads
        assert "gangop.io/cascade" not in kubectl("get", "pods", "-o", "yaml")
        assert not [name for name in names("clusterroles,rolebindings,leases") if "gangop" in name]
        assert CliRunner().invoke(main, ["uninstall", access, "--delete-workloads"]).exit_code == 1
        gangop("uninstall", access, "--delete-workloads", "--yes")
        until(lambda: not names("pods") and not [n for n in names("crd") if "gangop.io" in n])


def test_the_edit_role_writes_sets_and_scales_and_nothing_else(cluster):
    for role in "edit", "view":
        cluster.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")

    def may(user, verb, resource, subresource=""):
        wanted = {"namespace": cluster.namespace, "group": "gangop.io", "verb": verb}
        wanted |= {"resource": resource, "subresource": subresource}
        review = {"spec": {"user": user, "resourceAttributes": wanted}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return cluster.request("POST", path, review)["status"]["allowed"]

    until(lambda: may("edit", "create", "podcliquesets") and may("view", "list", "podgangs"))
    assert not may("view", "create", "podcliquesets")
    for resource in "podcliquesets", "podcliques", "podcliquescalinggroups":
        assert may("edit", "patch", resource, "scale")
        assert not may("edit", "patch", resource, "status")
    for resource in "podgangs", "gpureservations", "podcliques":
        assert not any(may("edit", verb, resource) for verb in ("create", "patch", "delete"))


def test_the_images_steps_give_a_wheel_that_works_outside_the_checkout(
    cluster, idle_operator, tmp_path
):
    source, prefix = tmp_path / "source", tmp_path / "opt"
    source.mkdir()
    path = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    stage = (ROOT / "Dockerfile").read_text().split("\nFROM ")[0]
    for verb, rest in re.findall(r"^(COPY|RUN) (.*)", stage, re.MULTILINE):
        if verb == "RUN":
            # The one difference: the demo's extra comes in the same step.
            step = rest.replace("/opt/gangop", str(prefix))
            step = step.replace("dist/*.whl", '"$(echo dist/*.whl)[sandbox]"')
            run("sh", "-c", step, cwd=source, env=os.environ | path)
        for name in rest.split()[:-1] if verb == "COPY" else ():
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    shutil.rmtree(source)
    program = prefix / "bin/gangop"
    assert run(program, "install", cwd=tmp_path) == gangop("install")
    shown = run(program, "demo", cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert "18 of 18 ready" in shown
    assert shown.count("gang.wait_for_compute_domain") == 3
    assert not list(tmp_path.glob("gangop-demo-*"))
    idle_operator.start(command=[program])
    cluster.add_rack(1)
    cluster.create(clique_set("s", clique("a")))
    cluster.wait_ready("s", 1)


@pytest.fixture
def promtool(tmp_path):
    """conda-forge has none, so it is unpacked from the system's own package."""
    if found := shutil.which("promtool"):
        return found
    fetch = "apt-get download promtool || apt-get download prometheus; dpkg -x prom*.deb ."
    subprocess.run(["sh", "-c", fetch], cwd=tmp_path, capture_output=True, check=False)
    if not (tmp_path / "usr/bin/promtool").exists():
        pytest.skip("promtool is not on the PATH, and apt cannot download it")
    return tmp_path / "usr/bin/promtool"


def test_the_alerts_and_the_dashboard_pass_promtool(promtool, tmp_path):
    folder = ROOT / "examples/monitoring"
    panels = json.loads((folder / "dashboard.json").read_text())["panels"]
    queries = [t["expr"].replace("$__rate_interval", "5m") for p in panels for t in p["targets"]]
    rules = [{"record": f"panel:q{k}", "expr": query} for k, query in enumerate(queries)]
    (tmp_path / "panels.yaml").write_text(
        yaml.safe_dump({"groups": [{"name": "p", "rules": rules}]})
    )
    run(promtool, "check", "rules", folder / "alerts.yaml", tmp_path / "panels.yaml")

    series = {
        "gangop_leader": "1+0x10 0+0x60",
        # One gang, which times out and tries again.
        'gangop_gangs{phase="Admitted",reason="WaitingForScheduler"}': "1+0x9 0+0x9 " * 4,
        'gangop_gangs{phase="Pending",reason="SchedulingTimeout"}': "0+0x9 1+0x9 " * 4,
        'gangop_gangs{phase="Pending",reason="Suspended"}': "1+0x70",
        'gangop_gangs{phase="Degraded",reason="MinAvailableBreached"}': "1+0x70",
        "gangop_idle_gpu_seconds_total": "0+600x70",
        "gangop_suspect_nodes": "1+0x70",
        'gangop_gang_restarts_total{reason="MemberLost"}': "0+1x70",
        'gangop_api_writes_total{code="500"}': "0+60x70",
        'gangop_queue_depth{queue="sets"}': "99+0x70",
    }
    count = len(yaml.safe_load((folder / "alerts.yaml").read_text())["groups"][0]["rules"])
    firing = 'count(ALERTS{alertstate="firing"}) or vector(0)'
    checks = [
        {"expr": firing, "eval_time": moment, "exp_samples": [{"labels": "{}", "value": value}]}
        for moment, value in (("2m", 0), ("60m", count))
    ]
    case = {"interval": "1m", "promql_expr_test": checks}
    case["input_series"] = [{"series": name, "values": values} for name, values in series.items()]
    suite = {"rule_files": [str(folder / "alerts.yaml")], "tests": [case]}
    (tmp_path / "test.yaml").write_text(yaml.safe_dump(suite))
    run(promtool, "test", "rules", tmp_path / "test.yaml")
