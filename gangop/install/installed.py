"""Reads back the values of an earlier install, so that an upgrade keeps them."""

import itertools

from gangop.api import names
from gangop.api.schema import Json
from gangop.install.cluster import ROLE_BINDINGS, listed
from gangop.kube.client import Client
from gangop.kube.resources import CLUSTER_ROLES, DEPLOYMENTS, POD_TEMPLATES

_OF_THE_POD = "imagePullSecrets", "nodeSelector", "tolerations", "priorityClassName"


async def values(client: Client, namespace: str) -> Json:
    if deployment := await client.get(DEPLOYMENTS, namespace, "gangop"):
        return _of_deployment(deployment["spec"])
    # With its Deployment deleted, an install's rights must still not grow.
    bindings = await listed(client, ROLE_BINDINGS, f"{names.INSTALLED_IN}={namespace}")
    metas = (each["metadata"] for each in bindings)
    watched = [meta["namespace"] for meta in metas if meta["name"] == "gangop-workloads"]
    rules = (await client.get(CLUSTER_ROLES, "", "gangop-workloads") or {}).get("rules") or ()
    verbs = {v for r in rules if POD_TEMPLATES.plural in r.get("resources", ()) for v in r["verbs"]}
    return {"watchNamespaces": watched, "nodeRequests": not verbs or "create" in verbs}


def _of_deployment(spec: Json) -> Json:
    pod = spec["template"]["spec"]
    container = next((c for c in pod["containers"] if c["name"] == "gangop"), pod["containers"][0])
    words = [part for each in container.get("args", ()) for part in each.split("=", 1)]
    watched = (b for a, b in itertools.pairwise(words) if a == "--watch-namespace")
    return {key: pod[key] for key in _OF_THE_POD if key in pod} | {
        "image": container["image"],
        "resources": container.get("resources", {}),
        "replicas": spec["replicas"],
        "watchNamespaces": [name for each in watched for name in each.split(",") if name],
        "nodeRequests": ("--node-requests", "false") not in itertools.pairwise(words),
        # One with valueFrom is another manager's field, which an apply leaves alone.
        "env": {
            each["name"]: each.get("value", "").replace("$$", "$")
            for each in container.get("env", ())
            if each["name"] != "HOME" and "valueFrom" not in each
        },
    }
