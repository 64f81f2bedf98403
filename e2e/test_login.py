"""gangop must reach the same cluster as kubectl does, and as the same user."""

import asyncio
import base64
import json
import os
import subprocess

import pytest
import yaml

from e2e.cluster import until
from e2e.conftest import connected
from gangop.kube.client import Client
from gangop.kube.credentials import Credentials
from gangop.kube.informer import Informer
from gangop.kube.resources import NAMESPACES
from gangop.kube.store import Store
from gangop.sandbox import binaries
from tests.kube.login import plugin, runs, write

WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}


def variant(kubeconfig, path, name, current, **user):
    """A copy whose one context has this name, and acts as a user of that name."""
    config = yaml.safe_load(kubeconfig.read_text())
    (account,), (context,) = config["users"], config["contexts"]
    account["name"] = context["name"] = context["context"]["user"] = name
    account["user"] |= {"as": name} | user
    path.write_text(yaml.safe_dump(config | {"current-context": current}))
    return str(path)


@pytest.fixture
def identities(loop, monkeypatch):
    """Who the server takes gangop for, and who it takes kubectl for."""

    async def ask():
        async with Client(Credentials()) as client:
            return await client.request("POST", WHO_AM_I, REVIEW)

    def both(*paths):
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))
        whoami = [binaries.fetch() / "kubectl", "auth", "whoami", "--output=json"]
        answers = loop.run(ask()), json.loads(subprocess.check_output(whoami))
        return [each["status"]["userInfo"] for each in answers]

    return both


@pytest.mark.parametrize(("first", "chosen"), [("one", "one"), ("", "two")])
def test_the_first_file_that_names_a_context_wins(identities, kubeconfig, tmp_path, first, chosen):
    files = (
        variant(kubeconfig, tmp_path / "1", "one", first),
        variant(kubeconfig, tmp_path / "2", "two", "two"),
        variant(kubeconfig, tmp_path / "3", "three", "three"),
    )
    ours, theirs = identities(*files)
    assert (ours["username"], theirs["username"]) == (chosen, chosen)


def test_impersonation_is_kept_whole(identities, kubeconfig, tmp_path):
    extra = {"example.com/scope": ["a", "b"]}
    user = {"as-uid": "7", "as-groups": ["blue", "green"], "as-user-extra": extra}
    path = variant(kubeconfig, tmp_path / "config", "guest", "guest", **user)
    ours, theirs = identities(path)
    assert ours == theirs
    assert (ours["username"], ours["uid"], ours["extra"]) == ("guest", "7", extra)


def parts(kubeconfig):
    config = yaml.safe_load(kubeconfig.read_text())
    return config["clusters"][0]["cluster"], config["users"][0]["user"]


def test_the_first_entry_of_a_name_wins_with_its_own_folder(identities, kubeconfig, tmp_path):
    cluster, user = parts(kubeconfig)
    (tmp_path / "empty").touch()
    relative = {"client-certificate": "crt", "client-key": "key", "as": "first"}
    first = write(tmp_path / "a/config", {}, relative, clusters=None)
    for field in "client-certificate", "client-key":
        (tmp_path / "a" / relative[field]).write_bytes(base64.b64decode(user[f"{field}-data"]))
    second = write(tmp_path / "b/config", cluster, user | {"as": "second", "as-groups": ["x"]})
    ours, theirs = identities(tmp_path / "missing", tmp_path / "empty", first, second)
    assert ours == theirs == {"username": "first", "groups": ["system:authenticated"]}


def test_a_plugin_is_told_what_kubectl_tells_it(identities, kubeconfig, tmp_path):
    cluster, user = parts(kubeconfig)
    certificate, key = (
        base64.b64decode(user[f"client-{each}-data"]).decode() for each in ("certificate", "key")
    )
    status = {"clientCertificateData": certificate, "clientKeyData": key}
    user = plugin(tmp_path, status, provideClusterInfo=True, interactiveMode="Never")
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    path = write(tmp_path / "config", cluster | {"extensions": [extension]}, user)
    ours, theirs = identities(path)
    assert ours == theirs
    told_by_us, told_by_kubectl = runs(tmp_path)
    assert told_by_us == told_by_kubectl


def test_kopf_has_the_operators_login(kubeconfig, cluster, idle_operator, tmp_path):
    """The certificate is not for this address, and only the user that we act as may watch CRDs."""
    server, _ = parts(kubeconfig)
    port = server["server"].rpartition(":")[2]
    server |= {"server": f"https://[::ffff:127.0.0.1]:{port}", "tls-server-name": "localhost"}
    role = "role", cluster.namespace, "--namespace=gangop-system"
    subject = f"--serviceaccount={cluster.namespace}:default"
    for command in (
        (*role, "--verb=impersonate", "--resource=serviceaccounts"),
        ("rolebinding", *role[1:], f"--role={cluster.namespace}", subject),
    ):
        assert cluster.kubectl("create", *command).returncode == 0
    token = until(lambda: cluster.kubectl("create", "token", "default").stdout.strip())
    user = {"token": token, "as": "system:serviceaccount:gangop-system:gangop"}
    idle_operator.kubeconfig = write(tmp_path / "config", server, user)
    operator = idle_operator.start("--log-level=debug")
    noticed = "The API podcliquesets.gangop.io has changed"
    until(lambda: noticed in operator.log.read_text(), "kopf's watch")
    assert "ERROR" not in operator.log.read_text()


def test_a_forbidden_kind_is_read_once_it_is_granted(loop, kubeconfig, cluster, tmp_path):
    name = cluster.namespace
    with connected(loop, variant(kubeconfig, tmp_path / "config", name, name)) as client:
        informer = Informer(client, NAMESPACES, Store(lambda raw, _: raw["metadata"]["name"]))
        informer.optional = True

        async def start():
            return asyncio.create_task(informer.run())

        async def stop(task):
            task.cancel()

        task = loop.run(start())
        try:
            until(lambda: informer.synced.is_set() and informer.forbidden, "the refusal")
            cluster.kubectl(
                "create", "clusterrolebinding", name, "--clusterrole=cluster-admin", "--user", name
            )
            until(lambda: not informer.forbidden, "the permission")
            assert informer.store.get("", name) == name
        finally:
            loop.run(stop(task))
            cluster.kubectl("delete", "clusterrolebinding", name)
