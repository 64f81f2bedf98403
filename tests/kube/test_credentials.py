"""Which cluster gangop reaches, as whom, and over what kind of connection."""

import asyncio
import os
import shutil
import ssl

import aiohttp
import pytest
from aiohttp import web
from cryptography import x509

from gangop.kube.client import Client
from gangop.kube.credentials import Credentials, CredentialsError
from gangop.sandbox.pki import Authority
from tests.kube.login import ask, serving, who, write


@pytest.mark.parametrize("content", [None, "", "{token: secret, not yaml", "clusters: []", "[1]"])
async def test_a_bad_kubeconfig_is_named(tmp_path, content):
    path = tmp_path / "config"
    if content is not None:
        path.write_text(content)
    with pytest.raises(CredentialsError, match=str(path)) as caught:
        await Credentials(str(path)).current()
    assert "secret" not in str(caught.value).replace(str(path), "")


async def test_files_are_merged_as_by_kubectl(tmp_path, cluster, monkeypatch):
    (tmp_path / "empty").touch()
    first = write(tmp_path / "a/config", {}, {"tokenFile": "token"}, clusters=None)
    (tmp_path / "a/token").write_text("first\n")
    relative = cluster | {"certificate-authority": "../pki/ca.crt", "tls-server-name": ""}
    second = write(tmp_path / "b/config", relative, {"token": "second", "as": "second"})
    third = write(tmp_path / "c/config", cluster, {"token": "third"}, "other")
    paths = tmp_path / "missing", "", tmp_path / "empty", first, second, third
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))
    assert await ask() == {"token": "first", "as": None, "certificate": None}
    assert (await ask(context="other"))["token"] == "third"


async def test_in_a_pod_the_users_kubeconfig_comes_before_the_account(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    assert Credentials().is_service_account
    assert not Credentials(context="named").is_service_account
    write(tmp_path / ".kube/config", {}, {})
    assert not Credentials().is_service_account


@pytest.mark.parametrize(
    ("more", "user", "words"),
    [
        ({}, {"as-groups": ["viewers"]}, "need `as`"),
        ({"proxy-url": "socks5://127.0.0.1:1"}, {}, "http or https"),
        ({}, {"client-certificate-data": "bm8=", "client-key-data": "bm8="}, "certificates"),
    ],
)
async def test_what_cannot_be_obeyed_is_refused(tmp_path, cluster, more, user, words):
    with pytest.raises(CredentialsError, match=words):
        await ask(write(tmp_path / "config", cluster | more, user))


async def test_another_clusters_token_is_never_sent(tmp_path, cluster, minutes_pass):
    path = tmp_path / "config"
    async with Client(Credentials(write(path, cluster, {"token": "ours"}))) as client:
        write(path, cluster | {"server": cluster["server"] + "/other"}, {"token": "theirs"})
        assert (await client.request("GET", "/"))["token"] == "ours"


async def test_loopback_takes_only_the_kubeconfigs_proxy(tmp_path, monkeypatch):
    async def proxied(_):
        return web.json_response({"token": "proxied"})

    async with serving(who) as server, serving(proxied) as proxy:
        for name in "http_proxy", "HTTP_PROXY":
            monkeypatch.setenv(name, proxy)
        for name in "no_proxy", "NO_PROXY":
            monkeypatch.delenv(name, raising=False)
        direct = write(tmp_path / "1", {"server": server}, {"token": "direct"})
        named = write(tmp_path / "2", {"server": server, "proxy-url": proxy}, {})
        assert [(await ask(each))["token"] for each in (direct, named)] == ["direct", "proxied"]


async def test_a_new_certificate_is_used_and_ends_no_request(tmp_path, authority, minutes_pass):
    arrived, release = asyncio.Event(), asyncio.Event()

    async def handle(request):
        if request.path == "/slow":
            arrived.set()
            await release.wait()
        return await who(request)

    async def name(path="/"):
        return (await client.request("GET", path))["certificate"]

    (certificate, key), (new_certificate, new_key) = map(authority.issue, ("old", "new"))
    user = {"client-certificate": str(certificate), "client-key": str(key)}
    async with serving(handle, authority) as server:
        cluster = {"server": server, "certificate-authority": str(authority.certificate)}
        async with Client(Credentials(write(tmp_path / "config", cluster, user))) as client:
            slow = asyncio.create_task(name("/slow"))
            await arrived.wait()
            shutil.copy(new_certificate, certificate)
            halfway = await name()
            shutil.copy(new_key, key)
            after = await name()
            release.set()
            assert (halfway, after, await slow) == ("old", "new", "old")


async def test_an_authority_with_no_key_usage_is_accepted(tmp_path, monkeypatch):
    add, create = x509.CertificateBuilder.add_extension, ssl.create_default_context

    def add_most(builder, extension, critical):
        return (
            builder if isinstance(extension, x509.KeyUsage) else add(builder, extension, critical)
        )

    def as_in_python_3_13(*arguments, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(x509.CertificateBuilder, "add_extension", add_most)
    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    authority = Authority(tmp_path / "pki")
    async with serving(who, authority) as server:
        cluster = {"server": server, "certificate-authority": str(authority.certificate)}
        assert (await ask(write(tmp_path / "config", cluster, {"token": "t"})))["token"] == "t"


async def test_a_librarys_session_shares_the_login(tmp_path, cluster):
    path, url = tmp_path / "config", cluster["server"]
    credentials = Credentials(write(path, cluster, {"token": "revoked"}))
    async with Client(credentials) as client, client.connection.session() as session:
        write(path, cluster, {"token": "new", "as": "guest"})
        with pytest.raises(aiohttp.ClientConnectionError):
            await session.get(url)
        async with session.get(url) as response:
            assert await response.json() == {"token": "new", "as": "guest", "certificate": None}
