"""What an explanation is made of."""

import json
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum, auto

from pydantic import Field

from gangop.api.schema import Json, Model
from gangop.api.status import Details
from gangop.reports.scene import Gang, Scene


class Rank(IntEnum):
    """The order in which remedies are shown."""

    FIRST = auto()
    CURE = auto()
    AT_OTHERS_COST = auto()
    """It stops other work."""
    ADVICE = auto()
    LAST_RESORT = auto()
    """It ends the wait by giving up what waits."""
    LOOK = auto()


class Remedy(Model):
    text: str
    commands: list[str]
    """For a POSIX shell, in order."""
    changes: bool
    """False if there are no commands, or if they only look."""
    rank: Rank = Field(exclude=True)


def fix(text: str, *commands: str, rank: Rank = Rank.CURE) -> Remedy:
    """Commands that end the wait as they stand, if what the text asks the reader is true."""
    return Remedy(text=text, commands=list(commands), changes=True, rank=rank)


def advice(text: str, rank: Rank = Rank.ADVICE) -> Remedy:
    """What no command can do, as only the reader knows the value, or has the means."""
    return Remedy(text=text, commands=[], changes=False, rank=rank)


def look(text: str, *commands: str) -> Remedy:
    return Remedy(text=text, commands=list(commands), changes=False, rank=Rank.LOOK)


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

    @property
    def victims(self) -> list[Json]:
        """The pods that must leave the gang's nodes, as far as the user may see them."""
        placement = self.gang.status.placement if self.gang else None
        uids = set((placement.victims if placement else None) or ())
        return [pod for pod in self.scene.bound_pods if pod["metadata"]["uid"] in uids]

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

    @property
    def restart(self) -> list[str]:
        """Deletes all the set's pods, and then starts it again."""
        owner = f"pcs/{self.scene.name}"
        wait = self.kubectl("wait", owner, "--for=condition=Suspended", "--timeout=10m")
        return [self.gangop("suspend"), wait, self.gangop("resume")]

    @property
    def operator_logs(self) -> str:
        home = self.scene.operator_namespace
        return self.kubectl("logs", "deployment/gangop", "--tail=50", namespace=home)


Findings = Iterator[str | Remedy]
"""Causes, as sentences, and remedies. Of those of one rank, the best comes first."""
Inquiry = Callable[[Case], Findings]
