"""Shrinks the operator's budgets, so that a set of a few pods is planned as one of thousands is."""

import contextlib
from unittest import mock

from gangop.operator.reconcile.incremental import IncrementalState

_BUDGETS = {
    "gangop.operator.reconcile.incremental.PODS_IN_VIEW": 1,
    "gangop.operator.reconcile.incremental._BLOCK": 2,
    "gangop.planning.launch.creation.PODS_PER_PASS": 1,
}


@contextlib.contextmanager
def budgets(world, shrunk):
    adopt = IncrementalState.adopt

    def noted(*arguments):
        world.reached.add("a pass over part of a set")
        return adopt(*arguments)

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(IncrementalState, "adopt", noted))
        for name, value in _BUDGETS.items() if shrunk else ():
            stack.enter_context(mock.patch(name, value))
        yield
