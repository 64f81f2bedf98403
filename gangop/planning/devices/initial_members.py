"""The pods that a wave begins with pass its barriers together, so they must all be made alike."""

from collections.abc import Iterator

from gangop.planning.devices import preflight
from gangop.planning.model import owned
from gangop.planning.model.actions import Delete
from gangop.planning.model.workload import Clique, Gang


def is_initial_member(gang: Gang, clique: Clique, index: int) -> bool:
    """Whether the slot starts together with its wave. Pods that come later skip the barriers."""
    together = clique.wave not in gang.started_waves
    return together and index in clique.spec.indices[: clique.spec.minimum]


def mark(gang: Gang, wave: int) -> str:
    """A hash of the barriers that an initial member is built with. Empty if it has none."""
    spec = gang.owner.spec
    test = spec.template.preflight and [spec.template.preflight, preflight.peers(gang, wave)]
    parts = [spec.binds_together, bool(spec.device_readiness.wait_for), test]
    return owned.digest(parts) if any(parts) else ""


def outdated(gang: Gang) -> Iterator[Delete]:
    """Deletes gated pods whose barriers no longer match, after an edit, a scale or a loss."""
    marks: dict[int, str] = {}
    for clique in gang.cliques:
        if clique.wave in gang.started_waves or not clique.pods:
            continue
        if clique.wave not in marks:
            marks[clique.wave] = mark(gang, clique.wave)
        initial_members = set(clique.spec.indices[: clique.spec.minimum])
        for index, pod in clique.pods.items():
            if pod.initial_hash != (marks[clique.wave] if index in initial_members else ""):
                yield Delete(gang.owner, "Pod", pod)


def lost_member(gang: Gang) -> tuple[Clique, int] | None:
    """A slot whose pod went while its peers still wait to be tested with it."""
    members = ((c.wave, pod) for c in gang.cliques for pod in c.pods.values() if pod.initial_hash)
    waves = {wave for wave, pod in members if preflight.is_at_barrier(pod)} & gang.started_waves
    for clique in gang.cliques:
        if clique.spec.wave and clique.wave in waves:
            for index in clique.spec.indices[: min(clique.spec.minimum, clique.spec.wave.pods)]:
                pod = clique.pods.get(index)
                if index not in clique.finished and not (pod and pod.initial_hash):
                    return clique, index
    return None
