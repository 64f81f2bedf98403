"""Chooses a proxy from the environment by Go's rules, which differ from Python's."""

import contextlib
import os
from collections.abc import Mapping
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit


def proxy_for(url: str, variables: Mapping[str, str] = os.environ) -> str | None:
    def variable(name: str) -> str:
        return variables.get(name.upper()) or variables.get(name, "")

    parts = urlsplit(url)
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    proxy, address = variable(f"{parts.scheme}_proxy"), _address(host)
    if not proxy or host == "localhost" or (address and address.is_loopback):
        return None
    if any(_exempts(rule.strip(), host, port) for rule in variable("no_proxy").lower().split(",")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _exempts(rule: str, host: str, port: int) -> bool:
    if rule == "*":
        return True
    address = _address(host)
    with contextlib.suppress(ValueError):
        network = ip_network(rule, strict=False)
        return address is not None and address in network
    name, colon, only_port = rule.rpartition(":")
    if not colon:
        name = rule
    elif only_port not in ("", str(port)):
        return False
    if address:
        return address == _address(name.strip("[]"))
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return bool(name) and f".{host}".endswith(f".{name}")


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address
