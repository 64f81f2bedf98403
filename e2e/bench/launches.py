"""What it costs to get new pods bound."""

import contextlib
from collections import Counter
from typing import NamedTuple

from e2e.bench.figures import show, show_parts
from e2e.bench.stand import GANGOP, JOBS, MANAGER, standing
from e2e.bench.workloads import POD, gangs, job
from tests.builders import clique, clique_set, group, pod_spec


class Run(NamedTuple):
    seconds: float
    """Until all pods are bound. The rest counts on until the controller has stopped writing."""
    writes: Counter
    cpu: Counter


async def _measure(stand, agent, warm, bodies, pods):
    await stand.launch("warm", [warm], 1)
    writes, cpu = await stand.quiet(agent), stand.cpu()
    seconds = await stand.launch("bench", bodies, pods)
    return Run(seconds, await stand.quiet(agent) - writes, stand.cpu() - cpu)


async def of_gangop(bodies, pods, *flags):
    async with standing(500) as stand, stand.operator(*flags):
        return await _measure(stand, GANGOP, gangs("warm", 1, pod=pod_spec()), bodies, pods)


async def of_jobs(bodies, pods, *, alone=False):
    async with standing(500) as stand:
        with stand.job_controller_alone() if alone else contextlib.nullcontext():
            return await _measure(stand, JOBS, job("warm", 1, pod_spec()), bodies, pods)


def _show_costs(name, runs, pods, most_writes=None):
    show(f"{name}: seconds until all are bound", [run.seconds for run in runs], 1)
    show(f"{name}: writes a pod", [run.writes.total() / pods for run in runs], 3, most_writes)
    show_parts("by resource", [run.writes for run in runs], pods)
    show_parts("ms of CPU a pod", [run.cpu for run in runs], pods / 1000)


async def sets(pairs):
    """100 sets of 20 pods on 500 nodes"""
    ours, jobs = [gangs(f"s{k}", 20) for k in range(100)], [job(f"j{k}", 20) for k in range(100)]
    ways = {
        "gangop": lambda: of_gangop(ours, 2000),
        "Jobs": lambda: of_jobs(jobs, 2000),
        "gangop, gated": lambda: of_gangop(ours, 2000, "--direct-launch=false"),
        # The manager's other controllers also react to pods, so its CPU overstates this one's.
        "Jobs, no other controller": lambda: of_jobs(jobs, 2000, alone=True),
    }
    runs = {name: [] for name in ways}
    for pair in range(pairs):
        for name, way in list(ways.items())[:: -1 if pair % 2 else 1]:
            runs[name].append(await way())
    for name, own in runs.items():
        _show_costs(name, own, 2000, 1.4 if name == "gangop" else None)
    for name, target in ("gangop", 0.9), ("gangop, gated", 1.5):
        ratios = [a.seconds / b.seconds for a, b in zip(runs[name], runs["Jobs"], strict=True)]
        show(f"{name}: time, to the Job controller's", ratios, at_most=target)
    for whose, name, target in (
        ("the whole controller manager's", "Jobs", None),
        ("the Job controller's alone", "Jobs, no other controller", 1.5),
    ):
        paired = zip(runs["gangop"], runs[name], strict=True)
        ratios = [a.cpu[GANGOP] / b.cpu[MANAGER] for a, b in paired]
        show(f"gangop: CPU, to {whose}", ratios, at_most=target)


async def replicas(pairs):
    """One set of 500 replicas of 2 pods"""
    runs = [await of_gangop([gangs("s", 2, 500)], 1000) for _ in range(pairs)]
    _show_costs("gangop", runs, 1000, most_writes=3)


async def gates(_):
    """From the last base pod bound, to the last gate of the scaled gangs lifted"""
    members, delays = (clique("a", 6, pod=POD), clique("b", 3, pod=POD)), []
    async with standing(500) as stand, stand.operator():
        for name in (f"n{k}" for k in range(21)):
            await stand.launch(
                name, [clique_set("s", *members, groups=[group("g", ["b"], 4, 2)])], 18
            )
            scaled = {pod for pod in stand.bound[name] if pod.startswith(("s-0-g-2", "s-0-g-3"))}
            base = max(moment for pod, moment in stand.bound[name].items() if pod not in scaled)
            delays.append(1000 * (max(map(stand.released[name].get, scaled)) - base))
    show("milliseconds", delays, 0)
