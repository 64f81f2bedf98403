"""A document on its way to gangop's form, and what has to be said about the changes."""

import copy

from gangop.api.schema import Json
from gangop.manifests.documents import Document, Finding, Path, dig, entries

_SERVER_METADATA = (
    *("uid", "resourceVersion", "generation", "creationTimestamp", "selfLink", "managedFields"),
    *("deletionTimestamp", "deletionGracePeriodSeconds", "finalizers"),
)
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class Draft:
    def __init__(self, source: Document) -> None:
        self.source = source
        self.body: Json = copy.deepcopy(source.body)
        self.findings: list[Finding] = []
        self.extra_objects: list[Json] = []
        """Further objects that the new form needs."""
        self.origins: dict[Path, Path] = {}
        """Where parts of the new form stood in the old, if elsewhere."""

    def origin(self, path: Path) -> Path:
        for length in range(len(path), 0, -1):
            if path[:length] in self.origins:
                return (*self.origins[path[:length]], *path[length:])
        return path

    def fail(self, path: Path, message: str) -> None:
        self.findings.append(self.source.finding("error", path, message))

    def warn(self, path: Path, message: str) -> None:
        self.findings.append(self.source.finding("warning", path, message))

    def note(self, path: Path, message: str) -> None:
        self.findings.append(self.source.finding("note", path, message))

    def drop_server_fields(self) -> None:
        """The input may come from `kubectl get`, with fields that only the server may set."""
        self.body.pop("status", None)
        if isinstance(meta := self.body.get("metadata"), dict):
            for key in _SERVER_METADATA:
                meta.pop(key, None)
            if isinstance(annotations := meta.get("annotations"), dict):
                annotations.pop(_LAST_APPLIED, None)
            if meta.pop("ownerReferences", None):
                why = "The owner will go on making the old object until you change it."
                self.warn(("metadata", "ownerReferences"), f"is dropped. {why}")

    def drop_hostname(self, pod: object, path: Path) -> None:
        for key in ("hostname", "subdomain") if isinstance(pod, dict) else ():
            if isinstance(pod, dict) and pod.pop(key, None):
                self.warn((*path, key), "is dropped, as gangop sets it for each pod.")


def containers(body: Json) -> list[tuple[str, Json]]:
    """All those of a set, each with the name of its clique."""
    return [
        (str(clique.get("name")), container)
        for _, clique in entries(body, "spec", "template", "cliques")
        for key in ("initContainers", "containers")
        for _, container in entries(dig(clique, "spec", "podSpec"), key)
    ]
