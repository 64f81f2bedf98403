"""Which pod indices a clique uses, and what the pod in each is called."""

import base64
import hashlib
import itertools
from collections.abc import Mapping, Sequence
from functools import lru_cache

from gangop.api import names
from gangop.api.podgang import GangClique
from gangop.planning.model.records import CliqueSet, Pod

_PHASES = {"Pending": 0, "Unknown": 1, "Running": 2}


def clique_name(owner: CliqueSet, replica: int, clique: GangClique) -> str:
    return names.join(owner.name, replica, clique.group, clique.group_replica, clique.name)


def pod_name(owner: CliqueSet, hostname: str, attempt: int, replacement: int) -> str:
    return f"{hostname}-{_suffix(f'{owner.uid}/{hostname}/{attempt}/{replacement}')}"


@lru_cache(maxsize=4096)
def _suffix(seed: str) -> str:
    return base64.b32encode(hashlib.sha256(seed.encode()).digest()[:5])[:5].decode().lower()


def usefulness(pod: Pod | None, revision: str) -> tuple[int, ...]:
    """A sort key by which the pod that is closest to serving is the greatest."""
    if pod is None:
        return ()
    scheduled, current = pod.node is not None, pod.revision == revision
    return pod.ready, scheduled, not pod.gated, _PHASES.get(pod.phase, 0), current


def resize(
    slots: Sequence[int],
    replicas: int,
    minimum: int,
    pods: Mapping[int, Pod],
    revision: str,
    surge: int = 0,
) -> list[int]:
    """Grows into the lowest free indices, or sheds the least useful pods.

    `surge` of the `replicas` fill no gap, as a rollout takes the last slots for its surge.
    """
    if len(slots) <= replicas:
        used = set(slots)
        free = (index for index in itertools.count() if index not in used)
        grown = sorted([*slots, *itertools.islice(free, max(replicas - surge - len(slots), 0))])
        first = grown[-1] + 1 if grown else 0
        return [*grown, *range(first, first + replicas - len(grown))]

    def is_ready(index: int) -> bool:
        return index in pods and pods[index].ready

    def merit(index: int) -> tuple[object, ...]:
        return index < minimum, usefulness(pods.get(index), revision), -index

    # Slots with a rank stay first. Among equals the lower index stays, to leave the fewest holes.
    order = sorted(slots, key=merit, reverse=True)
    kept, shed = order[:replicas], order[replicas:]
    # If too few kept pods are ready for the minimum, ready pods stay in place of unready ones.
    shortfall = minimum - sum(map(is_ready, kept))
    spare = [index for index in shed if is_ready(index)][: max(shortfall, 0)]
    unready = [index for index in reversed(kept) if not is_ready(index)]
    swaps = dict(zip(unready, spare, strict=False))
    return sorted(swaps.get(index, index) for index in kept)
