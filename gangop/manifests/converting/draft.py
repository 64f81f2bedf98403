"""A document on its way to gangop's form, and what has to be said about the changes."""

import copy
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from gangop.api import crds, names
from gangop.api.schema import Json
from gangop.manifests.documents import Document, Finding, Path, dig, entries, walk

_SERVER_METADATA = (
    *("uid", "resourceVersion", "generation", "creationTimestamp", "selfLink", "managedFields"),
    *("deletionTimestamp", "deletionGracePeriodSeconds", "finalizers"),
)
_CAN_DELAY = ("initContainers", "startupProbe", "readinessProbe", "readinessGates", "postStart")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class Settings(NamedTuple):
    keep_env: bool
    accepts_new_names: bool
    most_replicas: Mapping[tuple[str, str], int]
    """How far the input's autoscalers may scale each kind and name."""


class PodLabels(NamedTuple):
    """What a selector can find on the pods of one clique."""

    fixed: Mapping[str, str]
    moved: Mapping[str, str]
    """Old labels that differ from pod to pod, each with gangop's label of the same value."""


class Renaming(NamedTuple):
    old: re.Pattern[str]
    new: Callable[[re.Match[str]], str | None]
    """None if the text does not say which host it means."""


class Draft:
    def __init__(self, source: Document, settings: Settings) -> None:
        self.source, self.settings = source, settings
        self.body: Json = copy.deepcopy(source.body)
        self.findings: list[Finding] = []
        self.extra_objects: list[Json] = []
        """Further objects that the new form needs."""
        self.origins: dict[Path, Path] = {}
        """Where parts of the new form stood in the old, if elsewhere."""
        self.aliases: list[Json] = []
        """Services that keep old DNS names alive."""
        self.pod_labels: list[PodLabels] = []
        self.hosts: list[Renaming] = []
        self.equivalents: dict[tuple[str, str], dict[str, str]] = {}
        """Old labels with their values, and the new labels that select the same pods."""
        self.scale_targets: dict[tuple[str, str], tuple[str, str]] = {}
        """The kind and name of what autoscalers pointed at, and of what takes its place."""
        self.leader_addresses: dict[str, list[Json]] = {}
        """For a clique, the variables that give it an LWS_LEADER_ADDRESS of its own."""

    def become_set(self, spec: Json) -> None:
        head = {"apiVersion": names.API_VERSION, "kind": crds.SET.name}
        self.body = head | {"metadata": self.body["metadata"], "spec": spec}
        self.allow_slow_starts()

    def allow_slow_starts(self) -> None:
        """No kind that is converted limits the time until its pods are ready, as gangop does."""
        cliques = dig(self.body, "spec", "template", "cliques")
        if not any(part and path[-1] in _CAN_DELAY for path, part in walk(cliques, ("",))):
            return
        spec = self.body["spec"]
        spec["template"].setdefault("startupTimeout", "8760h")
        if "completion" not in spec and isinstance(spec.setdefault("updateStrategy", {}), dict):
            # It would default to that year, and a rollout would never be reported as stalled.
            spec["updateStrategy"].setdefault("progressDeadline", "2h")

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    def beside(self, name: str) -> Json:
        """The metadata of another object in the same namespace."""
        namespace = self.source.namespace("")
        return {"name": name} | ({"namespace": namespace} if namespace else {})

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

    def warn_of_names(self, change: str) -> None:
        """No manifest shows whether an image relies on such names, so only the user can tell."""
        if not self.settings.accepts_new_names:
            remedy = "If no image or client relies on the old names, use --accept-new-names."
            self.warn(("metadata", "name"), f"{change} {remedy}")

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
