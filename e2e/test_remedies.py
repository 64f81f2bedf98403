"""Runs each form of kubectl command that `gangop explain` prints, with the real kubectl.

tests/reports/test_remedies.py shows that the commands end their waits, but it interprets them. Here
the objects of such a wait are copied to the API server, and both must make the same of them.
"""

import contextlib
import shlex
import subprocess

import pytest

from e2e.cluster import RESOURCES, until
from e2e.test_explain import User
from gangop.kube.client import ApiError
from gangop.kube.resources import Resource
from tests.reports import kubectl
from tests.reports.forms import FORMS
from tests.reports.test_remedies import remedies, waiting

_KINDS = {each.plural: each for each in RESOURCES.values()}
_KINDS["jobs"] = Resource("batch/v1", "Job", "jobs")
_POD = {"containers": [{"name": "main", "image": "busybox:1.37"}]}
# What the API server demands of the workloads that the simulator has only in outline.
_FILLED = {
    "jobs": {"template": {"spec": _POD | {"restartPolicy": "Never"}}},
    "deployments": {
        "replicas": 1,
        "selector": {"matchLabels": {"a": "b"}},
        "template": {"metadata": {"labels": {"a": "b"}}, "spec": _POD},
    },
}
_SUSPENDED = {"type": "Suspended", "status": "True", "reason": "Suspended", "message": ""}


def rehearsed(name, forms):
    """The wait's lines of these forms, each with the objects that it names, before and after."""
    found, forms = [], set(forms)
    with waiting(name) as shell:
        printed = remedies(shell.explain("-o", "json"))
        for remedy in sorted(printed, key=lambda each: each["changes"]):  # Look before deleting.
            if not forms & set(map(kubectl.form, remedy["commands"])):
                continue
            for line in remedy["commands"]:
                _, *words = kubectl.pipeline(line)[0]
                keys = kubectl.targets(words) if line.startswith("kubectl") else []
                keys = [("computedomains", "team", "rack")] if line.startswith("printf") else keys
                before = [shell.api.get(*key) for key in keys]
                if remedy["changes"]:
                    shell.run(line)
                after = [shell.api.get(*key) for key in keys]
                if kubectl.form(line) in forms:
                    forms.remove(kubectl.form(line))
                    found.append((line, list(zip(keys, before, after, strict=True))))
    assert not forms, f"{name} does not print these"
    return found


def changes(before, after, path=()):
    """The fields that differ, by path. The API server leaves out what is empty or false."""
    if isinstance(before, dict) or isinstance(after, dict):
        old, new = before or {}, after or {}
        parts = (changes(old.get(key), new.get(key), (*path, key)) for key in old | new)
        return {key: value for each in parts for key, value in each.items()}
    return {} if (before or None) == (after or None) else {path: after or None}


def gone(body):
    return body is None or "deletionTimestamp" in body["metadata"]


@pytest.mark.parametrize("name", sorted(set(FORMS.values())))
def test_kubectl_does_what_the_interpreter_does(name, cluster, kubeconfig, tmp_path):
    environment = User(cluster, kubeconfig, tmp_path).environment
    for line, objects in rehearsed(name, [form for form, wait in FORMS.items() if wait == name]):
        for namespace in "team", "other", "gangop-system":
            line = line.replace(f" -n {namespace}", f" -n {cluster.namespace}")
        with copied(cluster, line, objects) as read:
            stored = read()
            done = subprocess.run(
                ["/bin/sh", "-c", line], env=environment, capture_output=True, text=True
            )
            if shlex.split(line)[1] == "logs":  # The sandbox has no logs, and no operator's pod.
                assert "--help" not in done.stderr, done.stderr
                continue
            assert done.returncode == 0, f"{line}: {done.stderr}"
            for (_, before, after), old, new in zip(objects, stored, read(), strict=True):
                assert gone(new) == gone(after), line
                if before and not gone(after):
                    assert changes(old.get("spec"), new.get("spec")) == changes(
                        before.get("spec"), after.get("spec")
                    ), line
                    is_new = after["metadata"]["uid"] != before["metadata"]["uid"]
                    assert (new["metadata"]["uid"] != old["metadata"]["uid"]) == is_new, line


@contextlib.contextmanager
def copied(cluster, line, objects):
    """Yields a function that reads the copies."""
    places = [(_KINDS[plural], name) for (plural, _, name), _, _ in objects]

    def read():
        found = (cluster.client.get(kind, cluster.namespace, name) for kind, name in places)
        return list(map(cluster.loop.run, found))

    try:
        for (kind, name), (_, before, _) in zip(places, objects, strict=True):
            if before:
                spec = _FILLED.get(kind.plural, before.get("spec", {}))
                # No kubelet would end a pod that was bound.
                body = kind.manifest(name, spec={k: v for k, v in spec.items() if k != "nodeName"})
                cluster.request("POST", kind.path(cluster.namespace), body)
        if " wait " in line:  # No operator runs here to say so.
            since = {"lastTransitionTime": "2026-01-01T00:00:00Z"}
            status = {"conditions": [_SUSPENDED | since]}
            cluster.patch("PodCliqueSet", "s", {"status": status}, "status")
        yield read
    finally:
        for (kind, name), body in zip(places, read(), strict=True):
            if body:
                options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
                with contextlib.suppress(ApiError):
                    cluster.request("DELETE", kind.path(cluster.namespace, name), options)
        until(lambda: not any(read()), "the copies to go")
