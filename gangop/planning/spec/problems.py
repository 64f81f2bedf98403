"""What is wrong with a set's spec, with the field at fault as data beside the sentence."""

from typing import NamedTuple

# The remedy for a field that cannot be changed on an existing set.
RECREATE = "create the set again"


class Problem(NamedTuple):
    message: str
    field: str | None = None
    """The path in the PodCliqueSet, such as spec.template.cliques[0].spec.startsAfter."""


def at(field: str, complaint: str) -> Problem:
    """The usual form, in which the field is the subject of the sentence."""
    return Problem(f"{field} {complaint}", field)
