"""A set's stored revisions, and which of them its pods are being brought to."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import cached_property, partial

from pydantic import ValidationError

from gangop.api.podcliqueset import CliqueTemplate
from gangop.api.podgang import GangClique
from gangop.api.schema import Json
from gangop.planning.model import owned
from gangop.planning.model.actions import Create, Delete, Update, Write
from gangop.planning.model.records import Revision
from gangop.planning.model.snapshot import SetSnapshot, Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Workload
from gangop.planning.spec import size_limits
from gangop.planning.spec.parsed_spec import ParsedClique, ParsedSpec, assemble, read_clique
from gangop.planning.spec.problems import Problem, at

KIND = "ControllerRevision"
DEFAULT_LIMIT = 10
# The fields of a clique's template, outside its spec, that a revision stores and restores.
POD_FIELDS = ("labels", "annotations", "devices", "gpu_share")


def read(name: str, data: Json) -> dict[str, ParsedClique]:
    """Parses a ControllerRevision's data. The result is empty if gangop cannot read it."""
    if size_limits.problem(data, name):
        return {}
    try:
        cliques = [CliqueTemplate.model_validate(each) for each in data["cliques"]]
        priority = data.get("priorityClassName")
        found = (read_clique(c, f"the clique {c.name} of {name}", priority) for c in cliques)
        fixed = data.get("fixesWorldSize") is True
        return {c.template.name: dataclasses.replace(c, fixes_world_size=fixed) for c in found}
    except (ValidationError, KeyError, TypeError, AttributeError):
        return {}


def problems(observed: SetSnapshot, parsed: ParsedSpec) -> Iterator[Problem]:
    strategy, stored = parsed.spec.update_strategy, _newest_first(observed)
    name, usable = strategy.rollback_to, [each for each in stored if _is_like(each, parsed)]
    if name and name not in (each.name for each in usable):
        known = ", ".join(each.name for each in usable[:12]) or "those to come"
        complaint = f"is {name}, which is not a revision of this set: remove it, or use one of"
        if name in (each.name for each in stored):
            complaint = f"is {name}, which has other cliques: apply its template, or use one of"
        yield at("spec.updateStrategy.rollbackTo", f"{complaint} {known}.")
    elif strategy.paused and not name and stored and not _is_like(stored[0], parsed):
        yield at(
            "spec.updateStrategy.paused", "holds back the change of cliques: unset it to go on."
        )


def _newest_first(observed: SetSnapshot) -> list[Revision]:
    usable = (each for each in observed.revisions.values() if each.cliques)
    return sorted(usable, key=lambda each: (each.number, each.name), reverse=True)


def _is_like(revision: Revision, parsed: ParsedSpec) -> bool:
    return revision.cliques.keys() == parsed.cliques.keys()


class History:
    """Picks the target: the template as written, or a stored revision if paused or rolled back."""

    def __init__(self, observed: SetSnapshot, written: ParsedSpec) -> None:
        self._observed = observed
        self._stored = _newest_first(observed)
        strategy = written.spec.update_strategy
        pinned = observed.revisions.get(strategy.rollback_to or "")
        held = pinned or (self._stored[0] if strategy.paused and self._stored else None)
        self.target = _with_pods_of(written, held) if held else written
        self.name = held.name if held else _name(observed.record.name, written)
        # Under rollbackTo, a template that was rolled out before is what the set went back from.
        known = (each.cliques for each in self._stored) if pinned else [self.target.cliques]
        self.has_edits_waiting = _hashes(written.cliques) not in map(_hashes, known)
        self.is_stored = bool(self._stored) and self._stored[0].name == self.name
        """Whether the target is the latest revision, which it becomes only after a dry run."""
        stable = observed.revisions.get(observed.record.status.stable_revision or "")
        self.stable = stable if stable in self._stored else self._oldest_in_use()
        """The last revision that the whole set ran."""
        versions = [*(each.cliques for each in reversed(self._stored)), self.target.cliques]
        self._known = {(name, c.revision): c for each in versions for name, c in each.items()}
        self._completed: dict[tuple[str, str], ParsedClique] = {}

    def _oldest_in_use(self) -> Revision | None:
        """The stable revision of a set that has lost its status, going by its PodGangs."""
        specs = (gang.spec for gang in self._observed.gangs.values())
        old = {(c.name, c.revision) for spec in specs for c in spec.cliques}
        old -= _hashes(self.target.cliques)
        return next((r for r in reversed(self._stored) if old & _hashes(r.cliques)), None)

    def clique(self, name: str, revision: str | None) -> ParsedClique:
        """The clique at that revision. The target stands in for a revision that is not stored."""
        found = self.find(name, revision)
        assert found
        return found

    def find(self, name: str, revision: str | None) -> ParsedClique | None:
        """None for a clique that has left the template, if no revision has it either."""
        key, now = (name, revision or ""), self.target.cliques.get(name)
        then = self._known.get(key)
        if then is None or now is None or then is now:
            return then or now
        if key not in self._completed:  # A revision stores only what concerns the pods.
            stored = {field: getattr(then.template, field) for field in (*POD_FIELDS, "spec")}
            template = now.template.model_copy(update=stored)
            self._completed[key] = dataclasses.replace(then, template=template)
        return self._completed[key]

    def stable_revision(self, name: str) -> str | None:
        stable = self.stable.cliques.get(name) if self.stable else None
        return stable.revision if stable else None

    @cached_property
    def minimums(self) -> Mapping[str | None, Mapping[str, int]]:
        """By group, or None for standalone, the minimum of each clique that is not idle."""
        found: dict[str | None, dict[str, int]] = {}
        for name, clique in self.target.cliques.items():
            group, spec = self.target.group_of.get(name), clique.template.spec
            if spec.replicas:
                found.setdefault(group.name if group else None, {})[name] = spec.minimum
        return found

    def reshapes(self, world: Sequence[GangClique]) -> bool:
        """Whether these cliques' next revision has another world size."""
        wanted = self.target.cliques
        pairs = [(c, wanted[c.name]) for c in world if c.replicas and c.name in wanted]
        if all(now.revision in (None, then.revision) for now, then in pairs):
            return False
        sizes = [(now, then.template.spec) for now, then in pairs]
        resized = any(now.group and now.replicas != then.replicas for now, then in sizes)
        return resized or any(now.min_available != then.minimum for now, then in sizes)

    def is_one_revision(self, revisions: Set[tuple[str, str | None]]) -> bool:
        return any(revisions <= _hashes(each.cliques) for each in self._stored)

    def writes(
        self, snapshot: Snapshot, workload: Workload, annotations: Mapping[str, str]
    ) -> Iterator[Write | Wait]:
        """Stores the target as the latest revision, and after that prunes the old ones."""
        owner, existing = workload.record, self._observed.revisions.get(self.name)
        number = self._stored[0].number + 1 if self._stored else 1
        if existing is None and (holder := snapshot.get_object(KIND, self.name)):
            yield owned.in_the_way(KIND, holder)
        elif existing is None:
            body = {"apiVersion": "apps/v1", "kind": KIND, "revision": number}
            meta = owned.metadata(owner, None, self.name) | {"annotations": annotations}
            yield Create(owner, KIND, body | {"metadata": meta, "data": _data(self.target)})
        elif existing not in self._stored:
            yield from () if existing.deleting else [Delete(owner, KIND, existing)]
        elif not self.is_stored:
            values = {"/metadata/annotations": {**existing.annotations, **annotations}}
            yield Update(owner, KIND, existing, values | {"/revision": number})
        else:
            yield from (Delete(owner, KIND, each) for each in self._expired(workload))

    def _expired(self, workload: Workload) -> list[Revision]:
        """The revisions beyond revisionHistoryLimit that no gang could need for its pods."""
        limit = self.target.spec.update_strategy.revision_history_limit
        limit = DEFAULT_LIMIT if limit is None else limit
        if len(self._stored) <= limit + 1:
            return []
        gangs = workload.gangs
        needed = {frozenset((c.name, c.revision) for c in gang.spec.cliques) for gang in gangs}
        uncovered = {pair for each in needed for pair in each}
        unused = []
        for revision in self._stored:
            has = _hashes(revision.cliques)
            whole = {each for each in needed if each <= has}
            protected = revision.name == self.name or revision is self.stable
            if not (whole or uncovered & has or protected):
                unused.append(revision)
            needed, uncovered = needed - whole, uncovered - has
        return [each for each in unused[limit:] if not each.deleting]


def _hashes(cliques: Mapping[str, ParsedClique]) -> set[tuple[str, str | None]]:
    return {(name, clique.revision) for name, clique in cliques.items()}


def _name(set_name: str, parsed: ParsedSpec) -> str:
    """A revision's name hashes the pods and the world sizes, but not the scale."""
    standalone = {clique.name for clique in parsed.spec.template.standalone_cliques}
    content = {}
    for name, clique in parsed.cliques.items():
        scale = None if name in standalone else clique.template.spec.replicas
        content[name] = [clique.revision, clique.template.spec.minimum, scale]
    return f"{set_name}-{owned.digest(content)}"


def _data(parsed: ParsedSpec) -> Json:
    fields: Json = dict.fromkeys(("name", *POD_FIELDS), True)
    fields["spec"] = {"replicas", "min_available", "pod_spec"}
    dump = partial(CliqueTemplate.model_dump, mode="json", by_alias=True, exclude_none=True)
    cliques = [dump(each.template, include=fields) for each in parsed.cliques.values()]
    priority = parsed.spec.template.priority_class_name
    return {"cliques": cliques, "fixesWorldSize": True} | (
        {"priorityClassName": priority} if priority else {}
    )


def _with_pods_of(written: ParsedSpec, revision: Revision) -> ParsedSpec:
    """The written spec with the revision's pods. A world whose pods differ gets its sizes too."""
    template = written.spec.template
    standalone = [clique.name for clique in template.standalone_cliques]
    cliques = dict(written.cliques)
    for world in [standalone, *(group.clique_names for group in template.groups)]:
        ranked = world is not standalone or bool(written.model_cliques)
        if all(_is_same(revision.cliques[name], cliques[name], ranked) for name in world):
            continue
        for name in world:
            now, then = cliques[name].template, revision.cliques[name].template
            spec: Json = {"pod_spec": then.spec.pod_spec}
            resized = now.spec.replicas and now.spec.minimum != then.spec.minimum
            if world is not standalone or resized:
                spec |= {"replicas": then.spec.replicas, "min_available": then.spec.min_available}
            restored = {field: getattr(then, field) for field in POD_FIELDS}
            merged = now.model_copy(update=restored | {"spec": now.spec.model_copy(update=spec)})
            cliques[name] = dataclasses.replace(revision.cliques[name], template=merged)
    priority = next(iter(revision.cliques.values())).priority_class
    changes = {"cliques": [c.template for c in cliques.values()], "priority_class_name": priority}
    template = template.model_copy(update=changes)
    return assemble(written.spec.model_copy(update={"template": template}), cliques)


def _is_same(then: ParsedClique, now: ParsedClique, ranked: bool) -> bool:
    """Where the ranks matter, another minimum is another world size."""
    sizes = now.template.spec
    ranked &= then.fixes_world_size
    resized = ranked and sizes.replicas and sizes.minimum != then.template.spec.minimum
    return then.revision == now.revision and not resized
