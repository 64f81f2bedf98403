"""Merges kubeconfig files by kubectl's rules.

kubernetes-asyncio takes the last file's context, fails on an empty file, and drops `as`.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import yaml

from gangop.kube.resources import Json

_FILES = "certificate-authority", "client-certificate", "client-key", "tokenFile"


class _Dumper(yaml.SafeDumper):
    """Also quotes the strings that only Go would take for a boolean or a number."""


_Dumper.add_implicit_resolver("!go", re.compile(r"[yYnN]$|[-+.0-9]"), None)


@dataclass(frozen=True)
class Context:
    """Its cluster and its user have absolute paths, and no empty fields."""

    name: str
    namespace: str
    cluster: Json
    user: Json
    user_name: str
    user_file: Path | None


def read(paths: Sequence[Path], name: str | None) -> Context:
    """The first file that sets something wins, and entries of one name are never mixed."""
    files = {path: _parsed(path) for path in paths if path.exists()}

    def first(kind: str, wanted: str) -> tuple[Json, Path | None]:
        for path, content in files.items():
            for entry in content.get(f"{kind}s") or ():
                if entry.get("name") == wanted:
                    return _resolved(entry.get(kind) or {}, path.absolute().parent), path
        return {}, None

    name = name or next(filter(None, (f.get("current-context") for f in files.values())), None)
    if not name:
        raise ValueError("it has no current-context. Pass --context.")
    context, found = first("context", name)
    if not found:
        raise ValueError(f"it has no context {name}.")
    cluster, _ = first("cluster", context.get("cluster", ""))
    if "server" not in cluster:
        raise ValueError(f"the context {name} has no cluster with a server.")
    user_name = context.get("user", "")
    user, user_file = first("user", user_name)
    return Context(name, context.get("namespace", "default"), cluster, user, user_name, user_file)


def impersonation(user: Json) -> list[tuple[str, str]]:
    """The headers that make the server take the user for another."""
    fields = [("User", user.get("as")), ("Uid", user.get("as-uid"))]
    fields += (("Group", group) for group in user.get("as-groups", ()))
    for key, values in user.get("as-user-extra", {}).items():
        fields += ((f"Extra-{quote(key, safe='')}", value) for value in values)
    headers = [(f"Impersonate-{name}", str(value)) for name, value in fields if value]
    if headers and "as" not in user:
        raise ValueError("as-uid, as-groups and as-user-extra need `as`.")
    return headers


def update_auth_provider(path: Path, user_name: str, settings: Json) -> None:
    """Takes kubectl's lock, and writes in place, so that links and the mode stay."""
    lock = Path(f"{path}.lock")
    lock.touch(exist_ok=False)
    try:
        content = _parsed(path)
        for entry in content["users"]:
            if entry["name"] == user_name:
                entry["user"]["auth-provider"]["config"] |= settings
        path.write_text(yaml.dump(content, Dumper=_Dumper, sort_keys=False))
    finally:
        lock.unlink()


def _parsed(path: Path) -> Json:
    with path.open() as file:  # Given text, the parser's errors would quote a line, secret or not.
        return yaml.safe_load(file) or {}


def _resolved(entry: Json, folder: Path) -> Json:
    entry = {key: value for key, value in entry.items() if value}
    entry |= {key: str(folder / entry[key]) for key in _FILES if key in entry}
    if os.sep in (command := entry.get("exec", {}).get("command", "")):
        entry["exec"] = entry["exec"] | {"command": str(folder / command)}
    return entry
