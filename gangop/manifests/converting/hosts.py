"""Keeps old hostnames working: rewrites those that are spelled out, and makes Services of some."""

from collections.abc import Mapping, Sequence

from gangop.api import names
from gangop.api.schema import Json
from gangop.manifests.converting.draft import Draft, Renaming
from gangop.manifests.documents import Path, walk

# On each such Service: the name of its set, which cannot own it before it has a UID.
ALIAS_OF = "gangop.io/alias-of"
MOST_ALIASES = 1000
START, END = r"(?<![\w-])", r"(?![\w-])"
VARIABLE = r"\$\(\w+\)|\$\{\w+\}|\$\w+"
# A number, or what a shell or a format string puts in its place.
INDEX = rf"[0-9]{{1,9}}|{VARIABLE}|\$\(\([^()]{{1,40}}\)\)|\{{\w*\}}|%[ds]"
# The start of an index that is worked out in some other way, such as {0..3}.
COMPUTED = r"[$%{\[][^\s,]{0,40}"
# Where programs are given text. Elsewhere, such a name is that of an object.
_TEXTS = {"command", "args", "value", "data", "stringData", "externalName", "host"}


def rewrite(draft: Draft, part: Json, path: Path, renamings: Sequence[Renaming]) -> None:
    """`part` stands at `path` of the new form."""
    for at, holder in walk(part, path):
        if isinstance(holder, dict | list):
            for step, text in holder.items() if isinstance(holder, dict) else enumerate(holder):
                if isinstance(text, str) and not _TEXTS.isdisjoint((*at, step)):
                    holder[step] = _rewritten(draft, text, draft.origin((*at, step)), renamings)


def _rewritten(draft: Draft, text: str, path: Path, renamings: Sequence[Renaming]) -> str:
    for renaming in renamings:
        for match in reversed(list(renaming.old.finditer(text))):
            if new := renaming.new(match):
                draft.note(path, f"The host {match[0]} becomes {new}.")
                text = text[: match.start()] + new + text[match.end() :]
            else:
                draft.warn(path, f"has {match[0]}, which no pod is called now. Change it by hand.")
    return text


def alias(draft: Draft, name: str, selector: Mapping[str, str], ports: Sequence[Json] = ()) -> None:
    """The name then resolves to the addresses of those pods of the set, ready or not."""
    spec: Json = {"clusterIP": "None", "publishNotReadyAddresses": True}
    spec["selector"] = {names.SET: draft.name, **selector}
    spec |= {"ports": list(ports)} if ports else {}
    meta = draft.beside(name) | {"labels": {ALIAS_OF: draft.name}}
    draft.aliases.append({"apiVersion": "v1", "kind": "Service", "metadata": meta, "spec": spec})
