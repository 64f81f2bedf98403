"""Whether the scheduler is sure to complete a placement.

It takes the released pods in any order, and tries each that failed again as others are bound.
Affinity and spread can hold a pod back until another is bound, so they can hold all back for good.
"""

from collections import Counter
from collections.abc import Iterable, Set
from typing import Protocol

from gangop.placement.keys import TrialPod
from gangop.placement.needs import Shape
from gangop.placement.neighbours import Neighbours, Skew

# The pods of one shape on one node.
Group = tuple[Shape, str]
_Receipt = list[tuple[str, TrialPod]]
# Orders are tried for this many looks at a pod, and a placement that none has stopped is accepted.
_LOOKS = 20_000
_LOOKS_PER_POD = 100


class Board(Protocol):
    neighbours: Neighbours

    def place(self, shape: Shape, nodes: Iterable[str]) -> _Receipt: ...

    def undo(self, receipt: Iterable[tuple[str, TrialPod]]) -> None: ...


def is_balanced(around: Neighbours, groups: Iterable[Group]) -> bool:
    """With all the pods placed: whether each one's spread would let it be the last."""
    return all(s.slack(node) >= 0 for shape, node in groups for s in around.rules(shape).skews)


def unhindered(around: Neighbours, groups: Iterable[Group]) -> set[Group]:
    """With all the pods placed: those whose affinity holds whoever comes first.

    Such a pod matches its own terms, and all others who do are in its domain.
    """

    def is_free(shape: Shape, node: str) -> bool:
        rules = around.rules(shape)
        counts = {count for gauge in rules.draws for count in (gauge.total, gauge.at(node))}
        return not rules.draws or (rules.draws_itself and len(counts) == 1)

    return {group for group in groups if is_free(*group)}


def completes(board: Board, groups: Counter[Group], free: Set[Group]) -> bool:
    """With none of the pods placed: whether every order ends with all of them bound."""
    if len(free) < len(groups) and not _is_founded(board, groups, free):
        return False
    shapes = {shape for shape, _ in groups}
    return not _is_tangled(board.neighbours, shapes) or _every_order_ends(board, groups)


def _is_founded(board: Board, groups: Counter[Group], free: Set[Group]) -> bool:
    """Whether each pod's affinity leads back to a pod that exists, or that waits for none."""
    around, receipt = board.neighbours, _Receipt()
    ready, waiting = [g for g in groups if g in free], [g for g in groups if g not in free]
    try:
        while waiting:
            around.cluster.catalog.checkpoint()
            for shape, node in ready:
                receipt += board.place(shape, [node])
            ready = [each for each in waiting if around.rules(each[0]).is_supported(each[1])]
            if not ready:
                return False
            done = set(ready)
            waiting = [each for each in waiting if each not in done]
        return True
    finally:
        board.undo(receipt)


def _enforced(around: Neighbours, shape: Shape) -> list[Skew]:
    """The spreads that the scheduler still sees. Under Honor, a pin leaves it one domain."""
    pinned = around.cluster.can_pin(shape)
    return [s for s in around.rules(shape).skews if not (pinned and s.spread.honors_affinity)]


def _is_tangled(around: Neighbours, shapes: Set[Shape]) -> bool:
    """One spread alone never stalls, as the waiting pod of the emptiest domain can always go."""
    enforced = {shape: skews for shape in shapes if (skews := _enforced(around, shape))}
    if not enforced:
        return False
    if any(len(s) > 1 for s in enforced.values()) or any(s.requests.attracts for s in shapes):
        return True
    distinct = {skews[0][:2] for skews in enforced.values()}
    for shape, skews in enforced.items():
        around.cluster.catalog.checkpoint()
        if any(around.counts(gauge.probe, shape) for _, gauge in distinct - {skews[0][:2]}):
            return True
    return False


def _every_order_ends(board: Board, groups: Counter[Group]) -> bool:
    around, members = board.neighbours, list(groups)
    checks = [(around.rules(shape), _enforced(around, shape), node) for shape, node in members]
    left, seen = list(groups.values()), set[tuple[int, ...]]()
    looks = _LOOKS + _LOOKS_PER_POD * groups.total()

    def movable() -> list[int]:
        return [
            index
            for index, (rules, skews, node) in enumerate(checks)
            if left[index] and rules.is_drawn(node) and all(s.slack(node) >= s.own for s in skews)
        ]

    # Each frame has the move that led to it, and the moves that are left to try from there.
    stack = [(-1, _Receipt(), movable())]
    try:
        if not stack[0][2]:
            return False
        while stack and looks > 0:
            around.cluster.catalog.checkpoint()
            if not stack[-1][2]:
                index, receipt, _ = stack.pop()
                board.undo(receipt)
                left[index] += len(receipt)
                continue
            index = stack[-1][2].pop()
            left[index] -= 1
            shape, node = members[index]
            stack.append((index, board.place(shape, [node]), []))
            looks -= len(members)
            if (state := tuple(left)) not in seen:
                seen.add(state)
                stack[-1][2].extend(movable())
                if any(left) and not stack[-1][2]:
                    return False
        return True
    finally:
        board.undo([entry for _, receipt, _ in stack for entry in receipt])
