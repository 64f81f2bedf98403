"""The other tenants of a cluster: Deployments, and a mutating webhook."""

import base64
import contextlib
import json
import ssl

from aiohttp import web

from e2e.cluster import until
from gangop.kube import resources
from gangop.sandbox.pki import Authority
from gangop.sandbox.processes import free_ports
from tests.builders import claim_template, device_class, gpu_slice, is_ready, pod_spec

PLACEHOLDERS = resources.PODS.path("gangop-system")


class Gpus:
    """Nodes of 4 GPUs, which come from a device plugin or through DRA."""

    def __init__(self, cluster, through_dra):
        self._cluster, self._through_dra, self._racks = cluster, through_dra, 0
        if through_dra:
            cluster.create(device_class())
            for count in (1, 4):
                cluster.create(claim_template(f"gpus-{count}", count))

    def add_nodes(self, count, **knobs):
        self._racks += 1
        gpus = 0 if self._through_dra else 4
        names = self._cluster.add_rack(count, f"r{self._racks}", gpus, **knobs)
        for name in names if self._through_dra else ():
            self._cluster.create(gpu_slice(name, ["80Gi"] * 4))
        return names

    def pod(self, count=4, **fields):
        wanted = {"claims": [f"gpus-{count}"]} if self._through_dra else {"gpus": count}
        return pod_spec(**wanted, **fields)


def deployment(name, replicas, spec):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": spec}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
    }


def deploy(cluster, name, replicas, spec):
    """Returns its pods, once they are all ready."""
    cluster.create(deployment(name, replicas, spec))
    until(lambda: sum(map(is_ready, cluster.list("Pod", f"app={name}"))) == replicas)
    return cluster.list("Pod", f"app={name}")


def budget(name, least):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name},
        "spec": {"minAvailable": least, "selector": {"matchLabels": {"app": name}}},
    }


def is_refused(pod):
    conditions = pod.get("status", {}).get("conditions", ())
    return any(each.get("reason") == "Unschedulable" for each in conditions)


def killed(cluster, since=0):
    """The last state of each pod that was told to stop while it had a node."""
    cluster.mark()
    stopped = (
        p for p in cluster.history[since:] if p["gone"] or "deletionTimestamp" in p["metadata"]
    )
    return list({p["metadata"]["uid"]: p for p in stopped if "nodeName" in p["spec"]}.values())


def placeholders(cluster):
    found = cluster.request("GET", PLACEHOLDERS, query={"labelSelector": "gangop.io/placeholder"})
    annotations = ((pod, pod["metadata"]["annotations"]) for pod in found["items"])
    prefix = f"{cluster.namespace}/"
    return [pod for pod, own in annotations if own["gangop.io/placeholder-for"].startswith(prefix)]


@contextlib.contextmanager
def webhook(cluster, directory, operations, patch):
    """Applies a JSON patch to each pod of the namespace. `patch` gets the pod, and returns it."""

    async def review(request):
        asked = await request.json()
        answer = {"uid": asked["request"]["uid"], "allowed": True}
        if changes := patch(asked["request"]["object"]):
            encoded = base64.b64encode(json.dumps(changes).encode()).decode()
            answer |= {"patchType": "JSONPatch", "patch": encoded}
        return web.json_response(
            {k: asked[k] for k in ("apiVersion", "kind")} | {"response": answer}
        )

    authority, (port,) = Authority(directory / "webhook"), free_ports(1)
    tls, app = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), web.Application()
    tls.load_cert_chain(*authority.issue("webhook"))
    app.router.add_post("/", review)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    cluster.loop.run(runner.setup())
    cluster.loop.run(web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start())
    bundle = base64.b64encode(authority.certificate.read_bytes()).decode()
    hook = {
        "name": "pods.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "clientConfig": {"url": f"https://127.0.0.1:{port}/", "caBundle": bundle},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}},
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "resources": ["pods"],
                "operations": operations,
            }
        ],
    }
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    cluster.create(head | {"metadata": {"name": cluster.namespace}, "webhooks": [hook]})
    try:
        yield
    finally:
        cluster.loop.run(runner.cleanup())
