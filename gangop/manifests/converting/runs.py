"""What the conversions of JobSet and PyTorchJob share: failure rules, and the end of a run."""

from collections.abc import Mapping

from gangop.api.schema import Json
from gangop.manifests.converting.draft import Draft
from gangop.manifests.converting.hosts import ALIAS_OF
from gangop.manifests.documents import Path

EXIT_CODES = range(1, 256)


def last_rule(action: str, pod: Json, *, is_awaited: bool) -> list[Json]:
    """The rules for any failure of a clique.

    Until all pods have started, only exit codes match. They never would if this `pod` fails in an
    init container, or while other cliques wait for it.
    """
    can_hold_up = is_awaited or pod.get("initContainers")
    early = [{"exitCodes": list(EXIT_CODES), "action": action}] if can_hold_up else []
    return [*early, {"action": action}]


def joined(rules: Mapping[str, list[Json]], default: str) -> Json:
    """Makes one list of each clique's rules. `default` is what gangop does if none matches."""
    owners: list[tuple[list[Json], list[str]]] = []
    for name, own in rules.items():
        own = own[:-1] if own[-1:] == [{"action": default}] else own
        if same := next((cliques for each, cliques in owners if each == own), None):
            same.append(name)
        else:
            owners.append((own, [name]))
    found = [
        ({"cliques": cliques} if len(owners) > 1 else {}) | rule
        for own, cliques in owners
        for rule in own
    ]
    return {"rules": found} if found else {}


def clean_up(draft: Draft, seconds: int | None, path: Path) -> Json:
    if seconds is None:
        return {}
    if draft.aliases:
        command = f"kubectl delete service -l {ALIAS_OF}={draft.name}"
        draft.warn(path, f"deletes the set, but not the Services for old names. Run `{command}`.")
    return {"cleanupAfter": f"{max(seconds, 1)}s"}


def drop_manager(draft: Draft, manager: str | None, usual: str, path: Path) -> None:
    if manager not in (None, "", usual):
        draft.warn(path, f"is dropped: gangop runs the set in this cluster, and not {manager}.")
