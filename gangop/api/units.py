"""Kubernetes' durations and quantities."""

import re
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, Field

from gangop.api.schema import rule, validations

_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_TERM = "([0-9]+([.][0-9]+)?)(ns|us|ms|s|m|h)"
_DURATION_REMEDY = "must be a duration above zero in h, m, s or ms, such as 90s or 1h30m"

_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[eE]([+-]?\d{1,2})|([KMGTPE]i|[numkMGTPE])?)")
_ANY_QUANTITY = re.compile(
    r"([+-]?(?:\d+(?:\.\d*)?|\.\d+))(?:[eE]([+-]?\d+)|([KMGTPE]i|[numkMGTPE])?)"
)
_MULTIPLIERS = {
    **{unit: Fraction(1000) ** power for power, unit in enumerate("num kMGTPE", start=-3)},
    **{f"{unit}i": Fraction(1024) ** power for power, unit in enumerate("KMGTPE", start=1)},
}


@lru_cache(maxsize=256)
def parse_duration(text: str) -> timedelta:
    terms = re.findall(_TERM, text) if re.fullmatch(f"({_TERM})+", text) else []
    seconds = sum(float(number) * _SECONDS[unit] for number, _, unit in terms)
    if not 0 < seconds < 2**63 / 1e9:
        raise ValueError(_DURATION_REMEDY)
    return timedelta(seconds=seconds)


def _valid_duration(text: str) -> str:
    parse_duration(text)
    return text


Duration = Annotated[
    str,
    Field(
        max_length=32,
        json_schema_extra=validations(
            rule(
                f"self.matches('^({_TERM})+$') && duration(self) > duration('0s')", _DURATION_REMEDY
            )
        ),
    ),
    AfterValidator(_valid_duration),
]


@lru_cache(maxsize=4096)
def parse_quantity(text: str) -> Fraction:
    match = _QUANTITY.fullmatch(text) if len(text) <= 64 else None
    if not match:
        raise ValueError(f"{text!r} is not a quantity, such as 500m or 2Gi")
    number, exponent, unit = match.groups()
    return Fraction(number) * Fraction(10) ** int(exponent or 0) * _MULTIPLIERS[unit or " "]


def stored_quantity(text: str) -> Fraction:
    """For a quantity that the API server has accepted, which must not make its object unreadable.

    The server takes any exponent and any number of digits. It rounds up to a billionth, and what
    is above 2**63 is more than any node has.
    """
    try:
        return parse_quantity(text)
    except ValueError:
        match = _ANY_QUANTITY.fullmatch(text.strip())
    if not match:
        return Fraction(2**63)
    number, exponent, unit = Decimal(match[1]), float(match[2] or 0), _MULTIPLIERS[match[3] or " "]
    if not number:
        return Fraction(0)
    # Its order of magnitude is limited first, as 10 to a huge power would take for ever.
    magnitude = int(max(-40, min(40, number.adjusted() + exponent)))
    amount = (
        Fraction(Decimal(f"{number.copy_abs():.30e}".partition("e")[0])) * Fraction(10) ** magnitude
    )
    amount = min(max(amount * unit, _MULTIPLIERS["n"]), Fraction(2**63))
    return amount if number > 0 else -amount
