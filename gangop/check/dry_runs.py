"""Asks the API server whether it would take a set and its pods. Every request is a dry run."""

import re
from collections.abc import Mapping, Sequence

from gangop.api import crds
from gangop.api.schema import Json
from gangop.api.status import Reason
from gangop.check.report import Fit, PlannedClaim, Report, SetReport
from gangop.kube import resources
from gangop.kube.client import JSON_PATCH, ApiError, Client
from gangop.manifests.documents import Document, Path, path_of
from gangop.manifests.validation import CLIQUES
from gangop.operator.cache.cache import resource_of

_DRY = {"dryRun": "All", "fieldValidation": "Strict"}
# How the server names a field of the set.
_FIELD = re.compile(r"\b(?:spec|metadata)(?:\.[A-Za-z]+|\[[^]]+\])+")
# How the server says that a pod refers to something absent.
_ABSENT = {
    "Namespace": r'namespaces "([^"]+)" not found',
    "ServiceAccount": r'serviceaccount "([^"]+)" not found',
    "PriorityClass": r"no PriorityClass with name (\S+) was found",
    "RuntimeClass": r'RuntimeClass "([^"]+)" not found',
}


class DryRuns:
    def __init__(self, client: Client, documents: Sequence[Document], report: Report) -> None:
        self._client, self._report = client, report
        self._coming = {(each.kind, each.name) for each in documents}

    async def of_set(self, owner: SetReport, stored: Json | None) -> None:
        """Against a stored set, this is what finds changes to immutable fields."""
        body, resource = owner.document.body, resource_of(crds.SET)
        kept = ("name", "labels", "annotations")
        meta = {k: v for k, v in body["metadata"].items() if k in kept}
        body = body | {"metadata": meta | {"namespace": owner.namespace}}
        try:
            if stored:
                # Unlike a PUT, it cannot conflict with the operator's writes to the status.
                patch = [{"op": "replace", "path": "/spec", "value": body["spec"]}]
                path = resource.path(owner.namespace, meta["name"])
                await self._client.request("PATCH", path, patch, _DRY, JSON_PATCH)
            else:
                await self._client.create(resource, body, dry_run=True)
        except ApiError as error:
            if error.status != 409 and not self._is_excused(error, "sets"):
                words = f"The API server refuses the set: {error.message}"
                field = _FIELD.search(error.message)
                at_fault = path_of(field.group()) if field else ()
                self._report.about(owner, "error", at_fault, words)
                owner.limit(Fit.NEVER)

    async def of_pods(
        self, owner: SetReport, samples: Mapping[str, Json], *, exists: bool
    ) -> dict[tuple[str, ...], Json]:
        """Returns the specs as they would be stored, by namespace, set and clique."""
        admitted: dict[tuple[str, ...], Json] = {}
        for index, clique in enumerate(owner.document.body["spec"]["template"]["cliques"]):
            if not (pod := samples.get(clique["name"])):
                continue
            meta = {k: v for k, v in pod["metadata"].items() if k != "ownerReferences"}
            unowned = pod | {"metadata": meta}
            try:
                answer = await self._client.create(resources.PODS, unowned, dry_run=True)
                admitted[*owner.key[1:], clique["name"]] = answer["spec"]
            except ApiError as error:
                if not self._is_excused(error, "pods"):
                    self._refused(owner, (*CLIQUES, index, "spec", "podSpec"), error, exists)
        return admitted

    async def of_claims(self, owner: SetReport, claims: Mapping[str, PlannedClaim]) -> None:
        """Tries one claim of each template, which cannot be corrected once the set exists."""
        for path, name in {claim.path: name for name, claim in claims.items()}.items():
            head = {"apiVersion": "v1", "kind": resources.VOLUME_CLAIMS.kind}
            meta = {"name": name, "namespace": owner.namespace}
            body = head | {"metadata": meta, "spec": claims[name].spec}
            try:
                await self._client.create(resources.VOLUME_CLAIMS, body, dry_run=True)
            except ApiError as error:
                if error.status != 409 and not self._is_excused(error, "volume claims"):
                    passing = "exceeded quota" in error.message
                    words = f"The API server refuses the claim: {error.message}"
                    self._report.about(owner, "warning" if passing else "error", path, words)
                    owner.limit(Fit.NOT_NOW if passing else Fit.NEVER)

    def _refused(self, owner: SetReport, path: Path, error: ApiError, exists: bool) -> None:
        words = f"The API server refuses the pod: {error.message}"
        passing = "exceeded quota" in error.message
        if passing and exists:  # Its own pods may be what fills the quota.
            self._report.about(owner, "note", path, words)
            return
        # gangop adds entries to these lists, so the server's positions are not the file's.
        field = re.search(r"is invalid: \[?spec\.([\w.\[\]/-]+):", error.message)
        if field and not field[1].startswith("initContainers"):
            path += path_of(field[1].partition(".env[")[0])
        reason = Reason.POD_CREATION_FAILED.value
        self._report.about(owner, "warning" if passing else "error", path, words, reason)
        owner.limit(Fit.NOT_NOW if passing else Fit.NEVER)

    def _is_excused(self, error: ApiError, what: str) -> bool:
        """Whether the refusal says nothing about the manifest."""
        if error.transient:
            raise error
        if error.status == 403 and re.search(r"cannot (create|patch) resource", error.message):
            self._report.note(f"You may not write {what} here, so they had no server dry run.")
            return True
        for kind, pattern in _ABSENT.items():
            if (match := re.search(pattern, error.message)) and (kind, match[1]) in self._coming:
                self._report.note(
                    f"The {kind} {match[1]} is in the files but not yet in the cluster, so {what} "
                    "that need it had no server dry run."
                )
                return True
        return False
