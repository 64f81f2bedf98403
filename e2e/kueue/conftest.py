"""Runs Kueue beside the sandbox, with its webhooks on loopback."""

import base64
import json
import subprocess

import pytest
import yaml

from e2e.cluster import RESOURCES, until
from e2e.kueue import program
from gangop.kube.resources import Resource
from gangop.sandbox import binaries
from gangop.sandbox.pki import LOOPBACK, Authority
from gangop.sandbox.processes import free_ports, spawn, stopping, tail

API = "kueue.x-k8s.io/v1beta2"
NAMESPACE = "kueue-system"
UNMANAGED = "e2e.gangop.io/unmanaged"
"""Kueue leaves the pods of a namespace with this label alone."""
RESOURCES.update(
    (kind, Resource(API, kind, plural, namespaced))
    for kind, plural, namespaced in [
        ("Workload", "workloads", True),
        ("LocalQueue", "localqueues", True),
        ("ClusterQueue", "clusterqueues", False),
        ("WorkloadPriorityClass", "workloadpriorityclasses", False),
    ]
)
_HOOKED = "pod", "workload", "clusterqueue", "resourceflavor"


def _settings(certificates, webhook_port, probe_port):
    managed = {"matchExpressions": [{"key": UNMANAGED, "operator": "DoesNotExist"}]}
    others = {"key": "kubernetes.io/metadata.name", "operator": "NotIn"}
    managed["matchExpressions"].append(others | {"values": ["kube-system", NAMESPACE]})
    return {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "namespace": NAMESPACE,
        "integrations": {"frameworks": ["pod"]},
        "managedJobsNamespaceSelector": managed,
        "webhook": {"host": LOOPBACK, "port": webhook_port, "certDir": str(certificates)},
        "health": {"healthProbeBindAddress": f"{LOOPBACK}:{probe_port}"},
        "metrics": {"bindAddress": "0"},
        "leaderElection": {"leaderElect": False},
        "featureGates": {"VisibilityOnDemand": False, "MultiKueue": False},
    }


def _objects(manifests, url, authority):
    def client(path):
        bundle = base64.b64encode(authority.certificate.read_bytes()).decode()
        return {"url": url + path, "caBundle": bundle}

    yield {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}
    conversion = {"clientConfig": client("/convert"), "conversionReviewVersions": ["v1"]}
    for path in sorted((manifests / "crd" / "bases").iterdir()):
        definition = yaml.load(path.read_text(), yaml.CSafeLoader)
        definition["spec"]["conversion"] = {"strategy": "Webhook", "webhook": conversion}
        yield definition
    secret = {"name": "kueue-webhook-server-cert", "namespace": NAMESPACE}
    yield {"apiVersion": "v1", "kind": "Secret", "metadata": secret}
    for written in yaml.safe_load_all((manifests / "webhook" / "manifests.yaml").read_text()):
        # Kueue puts a CA of its own into the configurations with its names, so those stay empty.
        own_name = {"name": f"kueue-{written['metadata']['name']}"}
        yield written | {"metadata": own_name, "webhooks": []}
        hooks = [h for h in written["webhooks"] if h["name"][1:].partition(".")[0] in _HOOKED]
        for hook in hooks:
            hook["clientConfig"] = client(hook["clientConfig"]["service"]["path"])
        yield written | {"webhooks": hooks}


@pytest.fixture(scope="session")
def kueue_log(kubeconfig, operator_kubeconfig, tmp_path_factory):
    directory, manifests = tmp_path_factory.mktemp("kueue"), program.manifests()
    authority, (port, probe_port) = Authority(directory / "pki"), free_ports(2)
    authority.issue("tls")
    kubectl = [binaries.fetch() / "kubectl", "--kubeconfig", kubeconfig, "--cache-dir", directory]

    def create(*items):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        return subprocess.run([*kubectl, "create", "-f-"], input=listed, text=True, check=False)

    create(*_objects(manifests, f"https://{LOOPBACK}:{port}", authority)).check_returncode()
    subprocess.run([*kubectl, "wait", "crd", "--all", "--for=condition=Established"], check=True)
    settings, log = directory / "config.yaml", directory / "kueue.log"
    settings.write_text(json.dumps(_settings(directory / "pki", port, probe_port)))
    command = [program.binary(), "--config", settings]
    with stopping(spawn(command, log, {"KUBECONFIG": str(kubeconfig)}), grace=0) as process:

        def serves():
            assert process.poll() is None, tail(log)
            flavor = {"apiVersion": API, "kind": "ResourceFlavor", "metadata": {"name": "any"}}
            return create(flavor).returncode == 0

        until(serves, "Kueue's webhooks", longer=120)
        yield log


class Queues:
    def __init__(self, cluster):
        self._cluster = cluster

    def add(self, gpus, name="team"):
        """A LocalQueue, and a ClusterQueue in which a higher priority preempts."""
        cluster, resource = self._cluster, "nvidia.com/gpu"
        flavor = {"name": "any", "resources": [{"name": resource, "nominalQuota": gpus}]}
        spec = {
            "namespaceSelector": {},
            "resourceGroups": [{"coveredResources": [resource], "flavors": [flavor]}],
            "preemption": {"withinClusterQueue": "LowerPriority"},
        }
        self._create("ClusterQueue", cluster.namespace, spec=spec)
        self._create("LocalQueue", name, spec={"clusterQueue": cluster.namespace})
        until(lambda: cluster.status("LocalQueue", name).get("conditions"))

    def add_priority(self, value):
        self._create("WorkloadPriorityClass", self._cluster.namespace, value=value)
        return self._cluster.namespace

    def wait_used(self, gpus):
        def used():
            status = self._cluster.status("ClusterQueue", self._cluster.namespace)
            return status["flavorsReservation"][0]["resources"][0]["total"] == str(gpus)

        until(used, f"{gpus} GPUs of quota in use")

    def _create(self, kind, name, **fields):
        self._cluster.create({"apiVersion": API, "kind": kind, "metadata": {"name": name}} | fields)


@pytest.fixture
def queues(kueue_log, cluster, operator):
    yield Queues(cluster)
    print(cluster.kubectl("get", "workloads", "-oyaml").stdout, tail(kueue_log, 30))
