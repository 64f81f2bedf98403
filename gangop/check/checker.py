"""The steps of a check, in order."""

from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import replace

from gangop.api import crds, names
from gangop.api.schema import Json
from gangop.check import named_claims, quotas, rolling, slot_claims
from gangop.check.dry_runs import DryRuns
from gangop.check.fits import Judge
from gangop.check.report import Fit, GangReport, Report, SetReport
from gangop.check.simulation import Simulation
from gangop.check.survey import survey
from gangop.check.world import LOAD, STORAGE, Key, World
from gangop.kube.client import Client
from gangop.manifests import conversion, validation
from gangop.manifests.documents import Document, Finding, has_errors, path_of, walk
from gangop.planning.model.snapshot import Config

# Each pass plans a whole set again, so the time grows faster than the size.
MOST_PODS = 5000
_DEPENDENCIES = ("resourceClaims", "resourceSharing", "topologyConstraint")
_CLUSTER_WIDE = ("Node", "DeviceClass", "ResourceSlice", crds.TOPOLOGY.name)
_PLANNED = (crds.SET.name, *_CLUSTER_WIDE)


class Checker:
    """Validates at once. `offline` or `against` then does the rest, and either may follow a
    failure of the other."""

    def __init__(self, documents: list[Document], findings: list[Finding], config: Config) -> None:
        self._documents, self._config = documents, config
        self._findings, self._valid = list(findings), list[Document]()
        for document in documents:
            found = validation.validate(document)
            if conversion.is_foreign(document):
                words = f"This {document.kind} is not gangop's. Run `gangop convert` on it first."
                found.append(document.finding("error", ("apiVersion",), words))
            self._findings += found
            known = document.group != names.GROUP or document.kind in _PLANNED
            if known and validation.is_read(document) and not has_errors(found):
                self._valid.append(document)
        if not has_errors(self._findings) and not any(d.group == names.GROUP for d in documents):
            self._findings.append(Finding("error", "The input has no PodCliqueSet to check."))

    @property
    def has_sets(self) -> bool:
        return any(map(validation.is_set, self._valid))

    def offline(self, namespace: str, why: str) -> Report:
        report = Report(list(self._findings))
        keyed = self._keyed(namespace, report)
        world = _with_files(World(), keyed)
        if keyed and self.has_sets:
            unchecked = "the capacity on it now" if world.has("Node") else "whether the gangs fit"
            report.note(f"No cluster was asked, so {unchecked} is not known. {why}".strip())
        self._outline(world, keyed, report)
        slot_claims.judge_names(self._documents, namespace, report)
        self._judge(world, {}, report)
        return report

    async def against(self, client: Client, namespace: str) -> Report:
        report = Report(list(self._findings), cluster=client.host)
        keyed = self._keyed(namespace, report)
        found = await survey(client, {key[1] for key in keyed if key[1]})
        _note_blind_spots(found, report)
        sets = (key for key in keyed if key[0] == crds.SET.name)
        stored = {key: found.objects[key] for key in sets if key in found.objects}
        uids = {each["metadata"]["uid"] for each in stored.values()}
        uids |= set(_orphans(found, {key[1:] for key in keyed if key[0] == crds.SET.name}))
        storage = (each for each in self._documents if each.kind in STORAGE)
        coming = frozenset((each.kind, each.namespace(namespace), each.name) for each in storage)
        world = _with_files(replace(found, coming=coming).without_sets(uids), keyed)
        simulation, samples = self._outline(world, keyed, report)
        slot_claims.judge_names(self._documents, namespace, report)
        dry_runs, admitted = DryRuns(client, self._documents, report), dict[tuple[str, ...], Json]()
        costs: dict[str, Counter[str]] = {}
        for owner in report.sets:
            if crds.SET.name not in world.unserved:
                await dry_runs.of_set(owner, stored.get(owner.key))
            pods = samples[owner.key]
            admitted |= await dry_runs.of_pods(owner, pods, exists=owner.key in stored)
            new_claims = slot_claims.yet_to_make(owner, world)
            await dry_runs.of_claims(owner, new_claims)
            if owner.key in stored:
                words = "The set exists. It is judged as if its present pods had gone."
                report.about(owner, "note", (), words)
                continue
            specs = {n: admitted.get((*owner.key[1:], n)) or pod["spec"] for n, pod in pods.items()}
            cost = costs.setdefault(owner.namespace, Counter())
            cost += quotas.minimum_cost(owner, specs) + quotas.storage_cost(new_claims.values())
            limits = simulation.cache.quotas.find("namespace", owner.namespace)
            quotas.judge(owner, cost, limits, report)
        self._judge(world, admitted, report)
        await named_claims.judge(client, self._documents, namespace, report)
        return report

    def _keyed(self, namespace: str, report: Report) -> dict[Key, Document]:
        keyed: dict[Key, Document] = {}
        for document in self._valid:
            home = "" if document.kind in _CLUSTER_WIDE else document.namespace(namespace)
            key = document.kind, home, document.name
            if earlier := keyed.get(key):
                words = f"This {key[0]} replaces the one at {earlier.file}:{earlier.line()}."
                report.add(document.finding("warning", ("metadata", "name"), words))
            keyed[key] = document
        return keyed

    def _outline(
        self, world: World, keyed: dict[Key, Document], report: Report
    ) -> tuple[Simulation, dict[Key, dict[str, Json]]]:
        bare = world.keeping(lambda kind, _: kind not in LOAD)
        simulation, samples = Simulation(bare, self._config), {}
        for key, document in keyed.items():
            if key in simulation.unreadable:
                words = f"gangop cannot read this {key[0]}. Try `kubectl apply --dry-run=server`."
                report.add(document.finding("error", (), words))
            elif key[0] == crds.SET.name:
                workload, samples[key] = simulation.outline(key)
                gangs = [GangReport(gang.name, gang.spec) for gang in workload.gangs]
                owner = SetReport(document, key[1], gangs, slot_claims.planned(workload))
                report.sets.append(owner)
                if problem := workload.problem:
                    path = path_of((problem.details and problem.details.field) or "")
                    report.about(owner, "error", path, problem.message, problem.reason.value)
                    owner.limit(Fit.NEVER)
                if remark := rolling.remark(workload.record.parsed):
                    report.about(owner, "note", validation.CLIQUES, remark)
                if document.body["spec"].get("suspend"):
                    words = "The set is judged as it would be once resumed."
                    report.about(owner, "note", ("spec", "suspend"), words)
        return simulation, samples

    def _judge(self, world: World, admitted: dict[tuple[str, ...], Json], report: Report) -> None:
        judged = []
        for owner in report.sets:
            if sum(gang.pods for gang in owner.gangs) > MOST_PODS:
                words = f"With over {MOST_PODS:,} pods, its quorums and its fit are not checked."
                report.about(owner, "warning", (), words)
            elif owner.gangs and (world.has("Node") or _depends_on_others(owner.document)):
                judged.append(owner)
        if judged:
            Judge(world, self._config, admitted, report).run(judged)


def _depends_on_others(document: Document) -> bool:
    """Whether it names claims or topologies, the only things a rehearsal checks without nodes."""
    return any(path and path[-1] in _DEPENDENCIES for path, _ in walk(document.body["spec"]))


def _with_files(world: World, keyed: dict[Key, Document]) -> World:
    def fresh(key: Key, body: Json) -> Json:
        kept = {k: v for k, v in body["metadata"].items() if k in ("name", "labels", "annotations")}
        body = body | {"metadata": kept | ({"namespace": key[1]} if key[1] else {})}
        if key[0] == crds.SET.name:
            body["spec"] = body["spec"] | {"suspend": None}
        return body if key[0] == "Node" else body | {"status": {}}

    return world.applying((key[0], fresh(key, each.body)) for key, each in keyed.items())


def _note_blind_spots(world: World, report: Report) -> None:
    if crds.SET.name in world.unserved:
        words = "The cluster lacks gangop's CRDs. Install gangop before you apply this."
        report.add(Finding("warning", words))
    if "Node" not in world.seen:
        report.note("You may not list nodes, so whether the gangs fit the cluster is not known.")
    elif hidden := [f"{kind}s" for kind in LOAD if kind not in world.seen]:
        denied = f"You may not list {', '.join(hidden)} in all namespaces"
        report.note(f"{denied}, so the capacity that is free now is not known.")


def _orphans(world: World, sets: Container[tuple[str, ...]]) -> Iterator[str]:
    """The UIDs of the objects that these sets, by namespace and name, are going to adopt."""
    for (kind, namespace, _), body in world.objects.items():
        meta = body["metadata"]
        is_named = (namespace, meta.get("labels", {}).get(names.SET)) in sets
        if is_named and kind not in STORAGE and not meta.get("ownerReferences"):
            yield meta["uid"]
