import base64
import json
from types import SimpleNamespace

import pytest
import yaml
from aiohttp import web

from gangop.kube.client import Client
from gangop.kube.credentials import Credentials, CredentialsError
from tests.kube.login import ask, serving, write


def jwt(expiry):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": expiry, "sub": "???>>>"}).encode())
    return f"header.{claims.decode().rstrip('=')}.signature"


EXPIRED, VALID = jwt(1), jwt(2**35)


@pytest.fixture
async def issuer(authority):
    """Each of its refresh tokens works once."""
    state = SimpleNamespace(renewals=0, token=VALID, in_form=False)

    async def handle(request):
        if request.method == "GET":
            return web.json_response({"token_endpoint": f"{url}/token"})
        form = await request.post()
        named = form.get("client_id") if state.in_form else request.headers.get("Authorization")
        if not named or form["refresh_token"] != f"r{state.renewals}":
            return web.json_response({}, status=400)
        state.renewals += 1
        return web.json_response({"id_token": state.token, "refresh_token": f"r{state.renewals}"})

    async with serving(handle, authority) as url:
        state.settings = {
            "idp-issuer-url": url,
            "idp-certificate-authority": str(authority.certificate),
            "client-id": "kubectl",
            "client-secret": "s",
            "id-token": EXPIRED,
            "refresh-token": "r0",
        }
        state.user = {"auth-provider": {"name": "oidc", "config": state.settings}}
        yield state


@pytest.mark.parametrize("in_form", [False, True])
async def test_rotated_tokens_are_saved_and_nothing_else_changes(
    tmp_path, cluster, issuer, in_form
):
    path, issuer.in_form = tmp_path / "config", in_form
    write(path, cluster | {"certificate-authority": "pki/ca.crt"}, issuer.user, "1e3")
    path.chmod(0o600)
    expected = yaml.safe_load(path.read_text())
    saved = {"id-token": VALID, "refresh-token": "r1"}
    expected["users"][0]["user"]["auth-provider"]["config"] |= saved
    assert [(await ask(str(path)))["token"] for _ in range(2)] == [VALID, VALID]
    assert (yaml.safe_load(path.read_text()), issuer.renewals) == (expected, 1)
    assert "current-context: '1e3'" in path.read_text(), "kubectl would read a number"
    assert (path.stat().st_mode & 0o777, list(tmp_path.glob("*.lock"))) == (0o600, [])


async def test_tokens_that_cannot_be_saved_are_remembered(tmp_path, cluster, issuer, caplog):
    issuer.token = jwt(2)
    (tmp_path / "config.lock").touch()
    async with Client(Credentials(write(tmp_path / "config", cluster, issuer.user))) as client:
        issuer.token = VALID
        assert (await client.request("GET", "/"))["token"] == VALID
    assert "Cannot save" in caplog.text
    assert (tmp_path / "config.lock").exists()


async def test_an_issuer_that_is_not_trusted_gets_no_token(tmp_path, cluster, issuer):
    del issuer.settings["idp-certificate-authority"]
    with pytest.raises(CredentialsError, match="CERTIFICATE_VERIFY_FAILED"):
        await ask(write(tmp_path / "config", cluster, issuer.user))
    assert issuer.renewals == 0


async def test_a_revoked_refresh_token_is_explained(tmp_path, cluster, issuer):
    issuer.renewals = 1
    with pytest.raises(CredentialsError, match="Log in again"):
        await ask(write(tmp_path / "config", cluster, issuer.user))
