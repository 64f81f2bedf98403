"""Renews the token of a kubeconfig's `oidc` auth provider.

kubernetes-asyncio does not verify the issuer's certificate, and fails when it saves the tokens.
"""

import base64
import json
import logging
import ssl
from urllib.parse import quote_plus

import aiohttp

from gangop.kube import kubeconfig
from gangop.kube.proxies import proxy_for
from gangop.kube.resources import Json

logger = logging.getLogger(__name__)

_EARLY_SECONDS = 10
_TIMEOUT = aiohttp.ClientTimeout(total=30)


class Oidc:
    def __init__(self) -> None:
        self._on_file: Json = {}
        self._settings: Json = {}

    async def user(self, context: kubeconfig.Context, now: float) -> tuple[Json, float]:
        """The token as the field of a kubeconfig's user, and the time at which it expires."""
        on_file = context.user["auth-provider"].get("config") or {}
        if on_file != self._on_file:  # Otherwise ours are newer, if they could not be saved.
            self._on_file = self._settings = on_file
        if now >= _expiry(self._settings.get("id-token")):
            tokens = await _renewed(self._settings)
            self._settings = self._settings | tokens
            assert context.user_file
            try:
                # An issuer that rotates refresh tokens has just revoked the one that kubectl has.
                kubeconfig.update_auth_provider(context.user_file, context.user_name, tokens)
            except OSError as error:
                logger.warning("Cannot save the renewed OIDC tokens: %s", error)
        token = self._settings["id-token"]
        return {"token": token}, _expiry(token)


def _expiry(token: str | None) -> float:
    if not token:
        return 0.0
    try:
        _, claims, _ = token.split(".")
        return (
            float(json.loads(base64.urlsafe_b64decode(claims + "==")).get("exp", 0))
            - _EARLY_SECONDS
        )
    except ValueError as error:
        raise ValueError("its id-token is not a JWT.") from error


async def _renewed(settings: Json) -> Json:
    for key in "idp-issuer-url", "client-id", "refresh-token":
        if not settings.get(key):
            raise ValueError(f"its id-token cannot be renewed with no {key}. Log in again.")
    authority = base64.b64decode(settings.get("idp-certificate-authority-data") or "").decode()
    tls = ssl.create_default_context(
        cafile=settings.get("idp-certificate-authority") or None, cadata=authority or None
    )
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    client = {"client_id": settings["client-id"]}
    if secret := settings.get("client-secret"):
        client["client_secret"] = secret
    basic = base64.b64encode(
        f"{quote_plus(client['client_id'])}:{quote_plus(secret or '')}".encode()
    )
    grant = {"grant_type": "refresh_token", "refresh_token": settings["refresh-token"]}
    # Some issuers take the client's name in a header, and some only in the form.
    ways: tuple[tuple[Json, Json], ...]
    ways = ({"Authorization": f"Basic {basic.decode()}"}, grant), ({}, grant | client)
    connector = aiohttp.TCPConnector(ssl=tls)
    async with aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT) as session:
        url = settings["idp-issuer-url"].rstrip("/") + "/.well-known/openid-configuration"
        async with session.get(url, proxy=proxy_for(url), raise_for_status=True) as response:
            url = (await response.json(content_type=None))["token_endpoint"]
        for headers, form in ways:
            async with session.post(
                url, headers=headers, data=form, proxy=proxy_for(url)
            ) as response:
                if response.ok:
                    return _tokens(await response.json(content_type=None))
    raise ValueError(f"{url} refused its refresh-token with {response.status}. Log in again.")


def _tokens(answer: Json) -> Json:
    if not answer.get("id_token"):
        raise ValueError("its OIDC issuer gave no id_token.")
    rotated = {"refresh-token": answer["refresh_token"]} if answer.get("refresh_token") else {}
    return {"id-token": answer["id_token"]} | rotated
