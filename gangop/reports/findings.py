"""What an explanation is made of."""

import json
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gangop.api import names
from gangop.api.schema import Json, Model
from gangop.api.status import Details
from gangop.reports.scene import Gang, Scene


class Remedy(Model):
    text: str
    commands: list[str]
    """For a POSIX shell, in order."""
    changes: bool
    """False if the commands only look."""


def fix(text: str, *commands: str) -> Remedy:
    return Remedy(text=text, commands=list(commands), changes=True)


def look(text: str, *commands: str) -> Remedy:
    return Remedy(text=text, commands=list(commands), changes=False)


def compact(data: object) -> str:
    return json.dumps(data, separators=(",", ":"))


@dataclass(frozen=True)
class Case:
    """One wait to look into: that of a gang, or of the set itself."""

    scene: Scene
    gang: Gang | None = None

    @property
    def details(self) -> Details:
        """Empty if the wait has none, or if an earlier release wrote the status."""
        return (self.gang or self.scene).status.details or Details()

    @property
    def pods(self) -> list[Json]:
        return self.scene.pods(self.gang)

    def command(self, program: str, *words: str, namespace: str | None = None) -> str:
        """In the set's namespace, unless given another or, with "", none."""
        where = self.scene.namespace if namespace is None else namespace
        return shlex.join([program, *words, *(("-n", where) if where else ()), *self.scene.flags])

    def kubectl(self, *words: str, namespace: str | None = None) -> str:
        return self.command("kubectl", *words, namespace=namespace)

    def gangop(self, *words: str) -> str:
        return self.command("gangop", *words, self.scene.name)

    def patch(self, kind: str, name: str, spec: Json) -> str:
        return self.kubectl("patch", kind, name, "--type=merge", "-p", compact({"spec": spec}))

    def patch_template(self, template: Json) -> str:
        return self.patch("pcs", self.scene.name, {"template": template})

    def scale_away(self, gang: Gang) -> str:
        """Scales a scaled gang's group down until that gang is gone."""
        first = gang.spec.cliques[0]
        group = names.join(self.scene.name, gang.spec.set_replica, first.group)
        return self.kubectl("scale", f"pcsg/{group}", f"--replicas={first.group_replica}")

    @property
    def operator_logs(self) -> str:
        home = self.scene.operator_namespace
        return self.kubectl("logs", "deployment/gangop", "--tail=50", namespace=home)

    @property
    def edit(self) -> str:
        return self.kubectl("edit", "pcs", self.scene.name)


Findings = Iterator[str | Remedy]
"""Causes, as sentences, and remedies, the best first."""
Inquiry = Callable[[Case], Findings]
