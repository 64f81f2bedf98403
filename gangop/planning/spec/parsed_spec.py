"""A set's spec, read once for each generation, with what follows from it alone."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, TypeVar

from pydantic import ConfigDict, Field, ValidationError

from gangop.api.podcliqueset import CliqueTemplate, GroupTemplate, PodCliqueSetSpec
from gangop.api.schema import Json, Model
from gangop.planning.spec import domain_scopes, size_limits
from gangop.planning.spec.problems import Problem, at
from gangop.planning.spec.revisions import revision
from gangop.planning.spec.validation import problems

T = TypeVar("T")
_RANK_VARIABLES = re.compile(r"GANGOP_(RANK|WORLD_SIZE|LEADER_ADDRESS)\b")
# One bad entry is enough to report, and a list could have thousands.
_Entries = Annotated[list[T], Field(fail_fast=True)]


class _Part(Model):
    model_config = ConfigDict(validate_by_name=False)


class _Named(_Part):
    name: str


class _Container(_Part):
    env: _Entries[_Named] | None = None


_Containers = Annotated[_Entries[_Container], Field(max_length=size_limits.MOST_CONTAINERS)]


class _Claim(_Part):
    resource_claim_template_name: str | None = None


class PodSpecOutline(_Part):
    """The parts of a podSpec that gangop reads or extends. The API server checks all the rest."""

    containers: Annotated[_Containers, Field(min_length=1)]
    init_containers: _Containers | None = None
    scheduling_gates: _Entries[_Named] | None = None
    resource_claims: _Entries[_Claim] | None = None
    scheduler_name: str | None = None
    priority_class_name: str | None = None

    @property
    def claim_templates(self) -> tuple[str, ...]:
        claimed = (claim.resource_claim_template_name for claim in self.resource_claims or ())
        return tuple(sorted({name for name in claimed if name}))


@dataclass(frozen=True)
class ParsedClique:
    template: CliqueTemplate
    path: str
    revision: str
    outline: PodSpecOutline
    claim_templates: tuple[str, ...]
    priority_class: str | None = None
    fixes_world_size: bool = False
    """Whether it is of a stored revision whose pods cannot have been resized where they ran."""

    @property
    def scheduler(self) -> str:
        return self.outline.scheduler_name or "default-scheduler"

    @property
    def has_readiness_probe(self) -> bool:
        return any(each.get("readinessProbe") for each in self.template.spec.pod_spec["containers"])

    @cached_property
    def rank_variables(self) -> frozenset[str]:
        """Which of RANK, WORLD_SIZE and LEADER_ADDRESS its podSpec refers to."""
        return frozenset(_RANK_VARIABLES.findall(json.dumps(self.template.spec.pod_spec)))


@dataclass(frozen=True, eq=False)
class ParsedSpec:
    spec: PodCliqueSetSpec
    cliques: Mapping[str, ParsedClique]
    claim_templates: frozenset[str]

    @property
    def scheduler(self) -> str:
        return next(iter(self.cliques.values())).scheduler

    @cached_property
    def group_of(self) -> Mapping[str, GroupTemplate]:
        """The group of each clique that is in one."""
        return {name: group for group in self.spec.template.groups for name in group.clique_names}

    @cached_property
    def restarting(self) -> frozenset[str]:
        """The cliques under RestartGang, whose ranks cannot rejoin."""
        default = "RestartGang" if self.spec.completion else "ReplacePod"

        def policy(clique: CliqueTemplate) -> str:
            group = self.group_of.get(clique.name)
            inherited = (group and group.on_member_loss) or self.spec.recovery.on_member_loss
            return clique.on_member_loss or inherited or default

        return frozenset(c.name for c in self.spec.template.cliques if policy(c) == "RestartGang")

    @cached_property
    def exempt(self) -> frozenset[str]:
        """The cliques that say ReplacePod themselves, and so sit out their peers' restarts."""
        cliques = self.spec.template.cliques
        return frozenset(each.name for each in cliques if each.on_member_loss == "ReplacePod")

    @cached_property
    def model_cliques(self) -> frozenset[str]:
        """The standalone cliques that are one model, as their old and new pods could not mix."""
        standalone = [clique.name for clique in self.spec.template.standalone_cliques]
        found = {name for name in standalone if self.cliques[name].rank_variables}
        if any("LEADER_ADDRESS" in self.cliques[name].rank_variables for name in found):
            found.add(standalone[0])
        if not self.restarting.isdisjoint(standalone):
            found |= set(standalone) - self.exempt
        return frozenset(found)


def read_clique(clique: CliqueTemplate, path: str, priority_class: str | None) -> ParsedClique:
    outline = PodSpecOutline.model_validate(clique.spec.pod_spec)
    digest = revision(clique, priority_class)
    return ParsedClique(clique, path, digest, outline, outline.claim_templates, priority_class)


def assemble(spec: PodCliqueSetSpec, cliques: Mapping[str, ParsedClique]) -> ParsedSpec:
    claimed = frozenset(name for clique in cliques.values() for name in clique.claim_templates)
    return ParsedSpec(spec, cliques, claimed)


def read_spec(
    raw: Json, annotations: Mapping[str, str] | None = None
) -> tuple[ParsedSpec | None, tuple[Problem, ...]]:
    """Returns the parsed spec, if it has a readable shape, and all that is wrong with it."""
    if too_large := size_limits.problem(raw, "spec"):
        return None, (too_large,)
    try:
        spec = PodCliqueSetSpec.model_validate(raw)
    except ValidationError as error:
        return None, tuple(_described(error, "spec"))
    cliques, unreadable = {}, list[Problem]()
    for position, clique in enumerate(spec.template.cliques):
        path = f"spec.template.cliques[{position}]"
        try:
            resolved = domain_scopes.resolved(spec, clique, annotations)
            cliques[clique.name] = read_clique(resolved, path, spec.template.priority_class_name)
        except ValidationError as error:
            unreadable += _described(error, f"{path}.spec.podSpec")
    if unreadable:
        return None, tuple(unreadable)
    return assemble(spec, cliques), (*problems(spec), *domain_scopes.problems(spec, annotations))


def _described(error: ValidationError, root: str) -> Iterator[Problem]:
    for detail in error.errors(include_url=False):
        parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in detail["loc"])
        path = root + "".join(parts)
        match detail["type"]:
            case "missing":
                present = ", ".join(sorted(detail["input"])) or "nothing"
                yield at(path, f"is required: add it, or check the spelling (found {present}).")
            case "extra_forbidden":
                yield at(path, "is unknown to this release: remove it, or upgrade gangop.")
            case "too_short":
                yield at(path, "is empty: add an entry.")
            case "too_long":
                yield at(path, f"has over {detail['ctx']['max_length']} entries: remove some.")
            case "model_type":
                yield at(path, "must be an object.")
            case _:
                yield Problem(f"{path}: {detail['msg'].removeprefix('Value error, ')}.", path)
