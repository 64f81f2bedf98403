import asyncio
import base64
import os
import tempfile

import pytest

from gangop.kube.client import Client
from gangop.kube.credentials import Credentials, CredentialsError
from tests.kube.login import ask, plugin, runs, write

PAST, FUTURE = "2001-01-01T00:00:00Z", "2999-01-01T00:00:00.123456789Z"


@pytest.mark.parametrize("expiry", [None, FUTURE])
async def test_the_answer_is_kept(tmp_path, cluster, minutes_pass, expiry):
    user = plugin(tmp_path, {"token": "one", "expirationTimestamp": expiry}, {"token": "two"})
    user["exec"]["command"] = str(tmp_path / "plugin")
    async with Client(Credentials(write(tmp_path / "config", cluster, user))) as client:
        assert (await client.request("GET", "/"))["token"] == "one"


@pytest.mark.parametrize(
    "first", [{"token": "revoked"}, {"token": "old", "expirationTimestamp": PAST}]
)
async def test_an_expiry_or_many_refusals_run_it_once_more(tmp_path, cluster, first):
    path = write(tmp_path / "config", cluster, plugin(tmp_path, first, {"token": "new"}))
    async with Client(Credentials(path)) as client:
        answers = await asyncio.gather(*(client.request("GET", "/") for _ in range(8)))
    assert ({each["token"] for each in answers}, len(runs(tmp_path))) == ({"new"}, 2)


@pytest.mark.parametrize(("quiet", "shown"), [(False, "Open the browser\n"), (True, "")])
async def test_its_words_are_shown_but_not_in_completion(tmp_path, cluster, capfd, quiet, shown):
    await ask(write(tmp_path / "config", cluster, plugin(tmp_path, {"token": "t"})), quiet=quiet)
    assert capfd.readouterr().err == shown


@pytest.fixture
def terminal():
    saved, (keyboard, line) = os.dup(0), os.openpty()
    os.dup2(line, 0)
    yield keyboard
    os.dup2(saved, 0)
    for each in saved, keyboard, line:
        os.close(each)


@pytest.mark.parametrize("mode", ["Never", "IfAvailable", "Always"])
async def test_it_reads_the_terminal_if_its_mode_allows(tmp_path, cluster, terminal, mode):
    user = plugin(tmp_path, {"token": "got-"}, interactiveMode=mode)
    script = tmp_path / "plugin"
    script.write_text(script.read_text().rstrip() + ' | sed "s/got-/got-$code/"\n')
    script.write_text(script.read_text().replace("\n", "\nread code\n", 1))
    os.write(terminal, b"123\n")
    said = await ask(write(tmp_path / "config", cluster, user))
    expected = ("got-", False) if mode == "Never" else ("got-123", True)
    assert (said["token"], runs(tmp_path)[0]["interactive"]) == expected


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"interactiveMode": "Always"}, {"token": "t"}, "no terminal"),
        ({"command": "./absent", "installHint": "Get it here."}, {}, "not installed. Get it here."),
        ({"command": "false"}, {}, "status 1"),
        ({"command": "true"}, {}, "no ExecCredential"),
        ({"apiVersion": "client.authentication.k8s.io/v1beta1"}, {"token": "t"}, "v1beta1"),
        ({}, {}, "neither a token"),
    ],
)
async def test_a_failure_is_explained(tmp_path, cluster, fields, status, words):
    path = write(tmp_path / "config", cluster, plugin(tmp_path, status, **fields))
    with pytest.raises(CredentialsError, match=words):
        await ask(path, quiet=True)


async def test_it_is_told_of_the_cluster_on_request(tmp_path, cluster, authority):
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    user = plugin(tmp_path, {"token": "t"}, provideClusterInfo=True)
    await ask(write(tmp_path / "config", cluster | {"extensions": [extension]}, user))
    assert runs(tmp_path)[0]["cluster"] == {
        "server": cluster["server"],
        "certificate-authority-data": base64.b64encode(authority.certificate.read_bytes()).decode(),
        "config": {"audience": "a"},
    }


async def test_a_token_in_the_file_comes_first(tmp_path, cluster):
    user = plugin(tmp_path, {"token": "issued"}) | {"token": "static"}
    user["exec"]["command"] = str(tmp_path / "plugin")
    assert (await ask(write(tmp_path / "config", cluster, user)))["token"] == "static"


async def test_new_certificates_leave_no_files(tmp_path, cluster, authority, monkeypatch):
    def status(name):
        certificate, key = (each.read_text() for each in authority.issue(name))
        return {"clientCertificateData": certificate, "clientKeyData": key}

    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    expired = (status(f"old{number}") | {"expirationTimestamp": PAST} for number in range(3))
    path = write(tmp_path / "config", cluster, plugin(tmp_path, *expired, status("last")))
    async with Client(Credentials(path)) as client:
        names = [(await client.request("GET", "/"))["certificate"] for _ in range(3)]
        assert names == ["old1", "old2", "last"]
        assert sum(each.is_file() for each in scratch.rglob("*")) == 2


async def test_a_caller_that_gives_up_does_not_end_it(tmp_path, cluster):
    path = write(tmp_path / "config", cluster, plugin(tmp_path, {"token": "t"}))
    credentials = Credentials(path)
    impatient, patient = (asyncio.create_task(credentials.current()) for _ in range(2))
    asyncio.get_running_loop().call_soon(impatient.cancel)
    assert (await patient).headers == [("Authorization", "Bearer t")]
