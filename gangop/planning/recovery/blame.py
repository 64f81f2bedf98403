"""Tells which of several failed ranks failed first, and which only died of its death."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta

from gangop.planning.model.records import Exit
from gangop.planning.recovery.failure_policy import PodFailure

# Each kubelet notices an exit within about a second, and gives its time in whole seconds.
KUBELET_LAG = timedelta(seconds=2)
# The rank that a message is about may take a while to shut down.
PEER_LAG = timedelta(seconds=15)
# What Gloo, NCCL, MPI and PyTorch's store say when another rank has gone.
_NUMBERS = re.compile("[0-9]+")
_OF_A_PEER = re.compile(
    r"(closed|reset) by (remote )?peer|remote process exited|ncclRemoteError|RendezvousClosedError"
    r"|RendezvousConnectionError|DistNetworkError|collective operation timeout|lost communication",
    re.IGNORECASE,
)


def blames_a_peer(words: str | None) -> bool:
    return bool(words and _OF_A_PEER.search(words))


def speaks_of_a_peer(ended: Exit | None) -> bool:
    return ended is not None and blames_a_peer(ended.words)


def with_likeness(failures: Sequence[PodFailure]) -> list[PodFailure]:
    """Marks those that are also seen on another node, with the same exit code and last words."""
    nodes: dict[str, set[str | None]] = {}
    exits = (failure.exit for failure in failures)
    kinds = [f"{each.code} {_NUMBERS.sub('', each.words)}" if each else "" for each in exits]
    for kind, failure in zip(kinds, failures, strict=True):
        nodes.setdefault(kind, set()).add(failure.node)
    pairs = zip(kinds, failures, strict=True)
    return [f._replace(is_widespread=bool(kind and len(nodes[kind]) > 1)) for kind, f in pairs]


def in_order(failures: Sequence[PodFailure]) -> list[PodFailure]:
    """The likeliest cause comes first: a disruption, or else the first exit that blames no peer.

    Within one second, an exit code that a rule names goes first, and then the rarest.
    """
    codes = Counter(each.exit_code for each in failures)

    def order(failure: PodFailure) -> tuple[object, ...]:
        moment, is_named = failure.failed_at, bool(failure.match and failure.match.rule.exit_codes)
        own = bool(failure.disruption), not speaks_of_a_peer(failure.exit), moment is not None
        return *(not each for each in own), moment, not is_named, codes[failure.exit_code]

    return sorted(failures, key=order)


def known_at(first: PodFailure, now: datetime) -> datetime | None:
    """Until when a peer that still seems to run may turn out to have failed before `first`."""
    if first.disruption or not (first.failed_at and first.pod):
        return None
    # A container that keeps crashing would put the end off each time.
    lag = PEER_LAG if speaks_of_a_peer(first.exit) and first.pod.restarts < 2 else KUBELET_LAG
    # The time is by the node's clock. If that is far ahead, there is no telling how long to wait.
    return first.failed_at + lag if first.failed_at <= now + KUBELET_LAG else None
