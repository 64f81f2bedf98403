"""The cliques of a gang while it is being built."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gangop.api.podgang import GangClique
from gangop.planning.model.records import Pod


@dataclass
class Draft:
    """One clique, on its way from what is recorded to what is wanted."""

    wanted: GangClique
    before: GangClique | None
    pods: list[tuple[int, Pod]]
    members: dict[int, Pod] = field(default_factory=dict)
    finished: set[int] = field(default_factory=set)

    def update(self, **changes: object) -> None:
        self.wanted = self.wanted.model_copy(update=changes)


def has_started(drafts: Sequence[Draft]) -> bool:
    return any(d.finished or not all(pod.gated for pod in d.members.values()) for d in drafts)
