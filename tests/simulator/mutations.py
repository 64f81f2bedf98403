"""Breaks each invariant by patching one function, and requires the schedules to name it.

Arguments choose mutations, by their invariant's number or by some of their words.
"""

import copy
import pkgutil
import re
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from gangop.kube.client import ApiError
from gangop.planning.holds.slots import Hold
from gangop.planning.model.actions import Delete, WriteStatus

ROOT = Path(__file__).parents[2]
SEEDS = "0:500"


class Mutation(NamedTuple):
    invariant: int
    what: str
    target: str
    broken: Any
    """It is called in place of the target, with the real function before the arguments."""

    def applied(self):
        real = pkgutil.resolve_name(self.target)
        return mock.patch(self.target, lambda *args, **named: self.broken(real, *args, **named))


MUTATIONS = []


def mutation(invariant, what, target):
    def add(broken):
        MUTATIONS.append(Mutation(invariant, what, f"gangop.{target}", broken))
        return MUTATIONS[-1]

    return add


@mutation(
    1,
    "Scaled gangs wait for their base gang to be ready",
    "planning.scheduling.gates.waits_for_base",
)
def _(real, gang):
    return real(gang) or (gang.base is not None and not gang.base.ready)


@mutation(
    2,
    "A minimum is released before all of it exists",
    "planning.admission.blockers.needs_only_nodes",
)
def _(real, group):
    pretended = copy.copy(group)
    pretended.has_all_pods = True
    return real(pretended)


@mutation(2, "The schedulingTimeout never ends", "planning.recovery.setbacks.parse_duration")
def _(real, text):
    return 1000 * real(text)


@mutation(
    2, "Pods are created ungated under a ResourceQuota", "planning.admission.direct.is_eligible"
)
def _(real, snapshot, *rest):
    return real(replace(snapshot, has_quota=False), *rest)


@mutation(2, "A direct launch that is refused halfway stays", "planning.launch.stage._is_stuck")
def _(real, *args):
    return False


@mutation(3, "A write that is sent again gives its pod another name", "kube.client.Client._write")
async def _(real, client, method, path, body, *rest):
    try:
        return await real(client, method, path, body, *rest)
    except ApiError as error:
        if error.transient and path.endswith("/pods"):
            body["metadata"]["name"] += "x"
        raise


@mutation(4, "A delete has no UID precondition", "kube.client.Client._write")
async def _(real, client, method, path, body, *rest):
    if method == "DELETE":
        body.pop("preconditions", None)
    return await real(client, method, path, body, *rest)


@mutation(4, "A spec that is not accepted loses its pods", "planning.plan.sync_children")
def _(real, snapshot, workloads, *rest):
    refused = (each for each in workloads if each.frozen or each.fallback)
    deletes = [Delete(w.record, "Pod", pod) for w in refused for pod in w.observed.pods if pod.live]
    children = real(snapshot, workloads, *rest)
    return replace(children, writes=[*children.writes, *deletes])


@mutation(5, "Gates lift before the promise is stored", "planning.launch.stage._releases")
def _(real, snapshot, topology, batch, held, admitted):
    hasty = copy.copy(batch)
    hasty.gang = copy.copy(batch.gang)
    hasty.gang.stored_promises = admitted.promises[batch.gang.key].nodes
    return real(snapshot, topology, hasty, held, admitted)


@mutation(
    5,
    "A status that is added up from parts differs from the whole's",
    "operator.reconcile.incremental.IncrementalState._remember",
)
def _(real, state, indices, plan):
    wrong = {k: each._replace(updated=0) for k, each in plan.counts_by_replica.items()}
    return real(state, indices, replace(plan, counts_by_replica=wrong))


@mutation(6, "A set's status is written again each minute", "planning.status.set_status.write")
def _(real, workload, *rest):
    owner, clock = workload.record, rest[-1]
    clock.requeue(clock.now + timedelta(minutes=1))
    write = next(
        real(workload, *rest), WriteStatus(owner, "PodCliqueSet", owner, owner.status.to_json())
    )
    status = write.status | {"hpaPodSelector": f"minute={clock.now.minute}"}
    return [] if status == owner.status.to_json() else [replace(write, status=status)]


@mutation(7, "A gang with no capacity gives no reason", "planning.status.waits.Explainer._gated")
def _(real, explainer, batch):
    wait = real(explainer, batch)
    return None if wait and wait.reason == "InsufficientCapacity" else wait


@mutation(8, "One worker serves all sets", "operator.reconcile.reconciler.Reconciler.run")
async def _(real, reconciler):
    with mock.patch("gangop.operator.reconcile.reconciler.WORKERS", 1):
        await real(reconciler)


@mutation(9, "A gang that waits for its victims holds no node", "planning.holds.slots.SlotHolds.of")
def _without_nominations(real, holds, batch, slot, placeholder):
    return Hold() if slot.pod else real(holds, batch, slot, placeholder)


@mutation(
    9,
    "No placeholder keeps the place of a pod that is replaced",
    "planning.holds.slots.SlotHolds._for_successor",
)
def _(real, *args):
    return real(*args)._replace(place=None)


@mutation(9, "No fence keeps rivals off DRA devices", "planning.holds.placeholders.needs_fence")
def _(real, *args):
    return False


@mutation(
    9,
    "A pod whose node was taken is not placed again",
    "planning.recovery.setbacks.Setbacks._place_again",
)
def _(real, *args):
    return None


@mutation(9, "A hold that no slot asks for stays", "planning.holds.writer.HoldWriter.drop_the_rest")
def _(real, *args):
    return None


@mutation(10, "No pause follows a preemption in vain", "planning.admission.requests.preempts_from")
def _without_pauses(real, *args):
    return None


@mutation(10, "A gang preempts with neither holds nor pauses", "operator.reconcile.reconciler.plan")
def _(real, *args):
    with _without_nominations.applied(), _without_pauses.applied():
        return real(*args)


@mutation(10, "Victims are chosen whatever their budgets", "placement.preemption._breaking")
def _(real, victims):
    return set()


@mutation(10, "Every possible victim is taken", "placement.preemption.choose_victims")
def _(real, without, items, victims):
    found = real(without, items, victims)
    return found and (found[0], frozenset().union(*(each.pods for each in victims)))


@mutation(
    10, "A required domain rests on node affinity alone", "operator.reconcile.reconciler.plan"
)
def _(real, *args):
    with (
        mock.patch("gangop.planning.scheduling.node_affinity.domain_selector", lambda *_: None),
        mock.patch("gangop.planning.recovery.setbacks.Setbacks._astray", lambda *_: ()),
    ):
        return real(*args)


@mutation(11, "A lost rank restarts its whole gang", "planning.model.model_replicas.is_tied")
def _(real, *args):
    return True


@mutation(11, "Replacements wait for the base gang", "planning.scheduling.gates.waits_for_base")
def _(real, gang):
    return gang.base is not None and not gang.base.scheduled


@mutation(11, "A broken unit takes an unproven revision", "planning.rollout.trial.Trial.may_repair")
def _(real, *args):
    return True


@mutation(
    11, "A scale-in takes the highest index", "planning.desired.survivors.Survivors._standing"
)
def _(real, *args):
    return 0


def first_complaint(each):
    options = ["--seeds", SEEDS, "--first", "--mutation", str(MUTATIONS.index(each))]
    options += {9: ["--crowded"], 10: ["--crowded"], 11: ["--services"]}.get(each.invariant, [])
    command = [sys.executable, "-m", "tests.simulator", *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    return (done.stdout or done.stderr).splitlines()[0 if done.stdout else -1]


def main():
    missed = 0
    words = sys.argv[1:] or [""]
    for each in (m for m in MUTATIONS if any(w in f"{m.invariant}. {m.what}" for w in words)):
        complaint = first_complaint(each)
        caught = re.search(rf"Invariant {each.invariant}:", complaint)
        missed += not caught
        print(f"{each.invariant}. {each.what}: {'caught' if caught else 'MISSED'}")
        print(f"   {complaint[:150]}", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
