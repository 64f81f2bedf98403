"""The names of sets, as kubectl takes them, and their completion."""

import re
from typing import Any

import click

from gangop.cli.options import Decorator, live_names

_KIND = re.compile(r"(pcs|podcliquesets?)(\.v1alpha1)?(\.gangop\.io)?", re.IGNORECASE)
_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


def _names(words: tuple[str, ...]) -> list[str]:
    if len(words) > 1 and _KIND.fullmatch(words[0]):
        words = words[1:]
    names = []
    for word in words:
        kind, slash, name = word.rpartition("/")
        if slash and not _KIND.fullmatch(kind):
            raise click.BadParameter(f"{word!r} is not a PodCliqueSet: write NAME or pcs/NAME.")
        if not _NAME.fullmatch(name):
            raise click.BadParameter(f"{name!r} cannot be the name of a PodCliqueSet.")
        names.append(name)
    return list(dict.fromkeys(names))


def _complete(context: click.Context, _: object, incomplete: str) -> list[str]:
    kind, slash, start = incomplete.rpartition("/")
    found = live_names(context, "gangop.io/v1alpha1", "podcliquesets", start)
    return [f"{kind}{slash}{name}" for name in found]


def _argument(name: str, metavar: str, *, required: bool, single: bool) -> Decorator:
    def parse(context: click.Context, _: object, words: tuple[str, ...]) -> Any:
        if context.resilient_parsing:
            return words
        names = _names(words)
        if single and len(names) > 1:
            raise click.BadParameter("Name only one PodCliqueSet.")
        return names[0] if single else names

    return click.argument(
        name, metavar=metavar, nargs=-1, required=required, callback=parse, shell_complete=_complete
    )


one_set = _argument("name", "SET", required=True, single=True)
some_sets = _argument("names", "SET...", required=True, single=False)
any_sets = _argument("names", "[SET]...", required=False, single=False)
