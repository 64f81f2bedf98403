"""Kubernetes' quantities, semantic versions and IP addresses in CEL."""

import ipaddress
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Interface, IPv6Address, IPv6Interface

from gangop.api.units import parse_quantity
from gangop.placement.cel.values import Budget, Library, Ordered, Signature, Value

Address = IPv4Address | IPv6Address
Cidr = IPv4Interface | IPv6Interface

_STEPS_PER_PARSE = 30
_NUMBER = "(0|[1-9][0-9]{0,19})"
_WORDS = "[0-9A-Za-z-]+(?:[.][0-9A-Za-z-]+)*"
_VERSION = re.compile(f"{_NUMBER}[.]{_NUMBER}[.]{_NUMBER}(?:-({_WORDS}))?(?:[+]{_WORDS})?")
_PARTS = re.compile(r"[+-]?0*(\d*)\.?(\d*)(.*)")


class Quantity(Ordered):
    def __init__(self, amount: Fraction, is_integer: bool) -> None:
        self.rank, self.is_integer = amount, is_integer and abs(amount) < 2**63


class Version(Ordered):
    def __init__(self, text: str) -> None:
        match = _VERSION.fullmatch(text) if len(text) <= 256 else None
        words = match[4].split(".") if match and match[4] else []
        if not match or any(word.isdigit() and word != str(int(word)) for word in words):
            raise ValueError("not a semantic version")
        early = tuple((0, int(word), "") if word.isdigit() else (1, 0, word) for word in words)
        self.rank = int(match[1]), int(match[2]), int(match[3]), not early, early


def quantity(text: str) -> Quantity:
    """It is an integer only if Kubernetes would store it as one, which 1.5Gi and 1000m are not."""
    amount, parts = parse_quantity(text), _PARTS.fullmatch(text)
    assert parts
    whole, decimals, unit = parts.groups()
    if unit.endswith("i"):
        digits = 14 - 3 * ("KMGTPE".index(unit[0]) + 1)
        return Quantity(amount, not decimals and len(whole or "0") <= digits)
    is_whole = parse_quantity(f"1{unit}") >= 10 ** len(decimals)
    return Quantity(amount, is_whole and len(whole + decimals) <= 18)


def _version(text: str, normalize: bool = False) -> Version:
    if normalize:
        parts = [re.sub("^0+(?=[0-9])", "", each) for each in text.removeprefix("v").split(".", 2)]
        text = ".".join([*parts, "0", "0"][:3])
    return Version(text)


def _as_integer(_: Budget, value: Quantity) -> int:
    if not value.is_integer:
        raise ValueError("cannot convert value to integer")
    return int(value.rank)


def _plus(budget: Budget, left: Quantity, right: Quantity | int, sign: int) -> Quantity:
    budget.spend(10)
    other = right if isinstance(right, Quantity) else Quantity(Fraction(right), True)
    return Quantity(left.rank + sign * other.rank, left.is_integer and other.is_integer)


def _compare(budget: Budget, left: Ordered, right: Ordered) -> int:
    budget.spend(3)
    return int(left.rank > right.rank) - int(left.rank < right.rank)


def _address(text: str) -> Address:
    address = ipaddress.ip_address(text)
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address.scope_id):
        raise ValueError("neither a mapped address nor a zone is allowed")
    return address


def _cidr(text: str) -> Cidr:
    address, _, length = text.partition("/")
    if not re.fullmatch("0|[1-9][0-9]{0,2}", length):
        raise ValueError("not a CIDR")
    return ipaddress.ip_interface(f"{_address(address)}/{length}")


def _covers(outer: Cidr, inner: Cidr) -> bool:
    return inner.ip in outer.network and inner.network.prefixlen >= outer.network.prefixlen


def _is_global_unicast(address: Address) -> bool:
    special = address.is_unspecified or address.is_loopback or address.is_multicast
    return not (special or address.is_link_local or str(address) == "255.255.255.255")


def _is_link_local_multicast(address: Address) -> bool:
    if address.version == 4:
        return address.packed[:3] == b"\xe0\x00\x00"
    return address.packed[0] == 0xFF and address.packed[1] & 0x0F == 2


def _slow(work: Callable[..., Value]) -> Callable[..., Value]:
    def function(budget: Budget, *arguments: Value) -> Value:
        budget.spend(_STEPS_PER_PARSE)
        return work(*arguments)

    return function


def _succeeds(parse: Callable[..., Value]) -> Callable[..., Value]:
    def attempt(*arguments: Value) -> bool:
        try:
            parse(*arguments)
        except ValueError:
            return False
        return True

    return _slow(attempt)


def _by_kind() -> Iterator[tuple[Signature, Callable[..., Value]]]:
    kind: type
    for kind in (Quantity, Version):
        yield ("compareTo", kind, kind), _compare
        yield ("isGreaterThan", kind, kind), lambda *arguments: _compare(*arguments) > 0
        yield ("isLessThan", kind, kind), lambda *arguments: _compare(*arguments) < 0
    for kind in (Quantity, int):
        yield ("add", Quantity, kind), lambda budget, left, right: _plus(budget, left, right, 1)
        yield ("sub", Quantity, kind), lambda budget, left, right: _plus(budget, left, right, -1)
    for kind in (IPv4Address, IPv6Address):
        yield ("string", kind), _slow(str)
        yield ("family", kind), lambda _, address: address.version
        yield ("isUnspecified", kind), lambda _, address: address.is_unspecified
        yield ("isLoopback", kind), lambda _, address: address.is_loopback
        yield ("isLinkLocalUnicast", kind), lambda _, address: address.is_link_local
        yield ("isLinkLocalMulticast", kind), _slow(_is_link_local_multicast)
        yield ("isGlobalUnicast", kind), _slow(_is_global_unicast)
    for kind in (IPv4Interface, IPv6Interface):
        yield ("string", kind), _slow(str)
        yield ("ip", kind), _slow(lambda cidr: cidr.ip)
        yield ("prefixLength", kind), lambda _, cidr: cidr.network.prefixlen
        yield ("masked", kind), _slow(lambda cidr: _cidr(str(cidr.network)))
        for other in (str, IPv4Address, IPv6Address):
            yield ("containsIP", kind, other), _slow(lambda a, b: _address(str(b)) in a.network)
        for inner in (str, IPv4Interface, IPv6Interface):
            yield ("containsCIDR", kind, inner), _slow(lambda a, b: _covers(a, _cidr(str(b))))


LIBRARY: Library = {
    **dict(_by_kind()),
    ("quantity", str): _slow(quantity),
    ("isQuantity", str): _succeeds(quantity),
    ("sign", Quantity): lambda _, value: (value.rank > 0) - (value.rank < 0),
    ("isInteger", Quantity): lambda _, value: value.is_integer,
    ("asInteger", Quantity): _as_integer,
    ("asApproximateFloat", Quantity): lambda _, value: float(value.rank),
    ("semver", str): _slow(_version),
    ("semver", str, bool): _slow(_version),
    ("isSemver", str): _succeeds(_version),
    ("isSemver", str, bool): _succeeds(_version),
    ("major", Version): lambda _, version: version.rank[0],
    ("minor", Version): lambda _, version: version.rank[1],
    ("patch", Version): lambda _, version: version.rank[2],
    ("ip", str): _slow(_address),
    ("isIP", str): _succeeds(_address),
    ("ip.isCanonical", str): _slow(lambda text: str(_address(text)) == text),
    ("cidr", str): _slow(_cidr),
    ("isCIDR", str): _succeeds(_cidr),
}
