"""gangop must reach the same cluster as kubectl does, and as the same user."""

import json
import os
import subprocess

import pytest
import yaml

from gangop.kube.client import Client
from gangop.kube.credentials import Credentials
from gangop.sandbox import binaries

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


def identities(loop, paths):
    """Who the server takes gangop for, and who it takes kubectl for."""

    async def ask():
        async with Client(Credentials(paths)) as client:
            return await client.request("POST", WHO_AM_I, REVIEW)

    ours = loop.run(ask())
    whoami = [binaries.fetch() / "kubectl", "auth", "whoami", "--output=json"]
    theirs = json.loads(subprocess.check_output(whoami, env=os.environ | {"KUBECONFIG": paths}))
    return ours["status"]["userInfo"], theirs["status"]["userInfo"]


@pytest.mark.parametrize(("first", "chosen"), [("one", "one"), ("", "two")])
def test_the_first_file_that_names_a_context_wins(loop, kubeconfig, tmp_path, first, chosen):
    files = (
        variant(kubeconfig, tmp_path / "1", "one", first),
        variant(kubeconfig, tmp_path / "2", "two", "two"),
        variant(kubeconfig, tmp_path / "3", "three", "three"),
    )
    ours, theirs = identities(loop, os.pathsep.join(files))
    assert (ours["username"], theirs["username"]) == (chosen, chosen)


def test_impersonation_is_kept_whole(loop, kubeconfig, tmp_path):
    extra = {"example.com/scope": ["a", "b"]}
    user = {"as-uid": "7", "as-groups": ["x", "y"], "as-user-extra": extra}
    path = variant(kubeconfig, tmp_path / "config", "guest", "guest", **user)
    ours, theirs = identities(loop, path)
    assert ours == theirs
    assert (ours["username"], ours["uid"], ours["extra"]) == ("guest", "7", extra)
