"""What is wrong with a set's spec, with the field at fault as data beside the sentence."""

from typing import NamedTuple


class Problem(NamedTuple):
    message: str
    field: str | None = None
    """The path in the PodCliqueSet, such as spec.template.cliques[0].spec.startsAfter."""


def at(field: str, complaint: str) -> Problem:
    """The usual form, in which the field is the subject of the sentence."""
    return Problem(f"{field} {complaint}", field)
