"""How the operator's costs grow with a set's size, and with the length of the queue."""

import asyncio
import statistics
import time

from e2e.bench.figures import show
from e2e.bench.stand import GANGOP, KINDS, QUIET_SECONDS, standing
from e2e.bench.workloads import gangs
from gangop.kube import resources
from gangop.operator.queue.admission_loop import REWORD_SECONDS, REWORDS_PER_SECOND

# Long enough for every round of the queue that a change puts off.
REST_SECONDS = REWORD_SECONDS + 300 / REWORDS_PER_SECOND + 1


async def _add_waiting(stand, numbers):
    """Applies the sets, and returns once the operator has done all that follows from them."""
    await stand.create([gangs(f"s{k}", 4) for k in numbers], "bench")
    await asyncio.sleep(REST_SECONDS)
    await stand.quiet(GANGOP, 1 if len(numbers) == 1 else REST_SECONDS)
    for number in numbers:
        stored = await stand.client.get(KINDS["PodCliqueSet"], "bench", f"s{number}")
        assert stored["status"]["reason"] == "InsufficientCapacity", stored["status"]


async def waiting(_):
    """A set of 4 pods that joins the queue for 20 full nodes"""
    costs, applied = {30: [], 300: []}, 0
    # With no Lease to renew, a rest costs next to nothing.
    async with standing(20) as stand, stand.operator("--leader-election=false") as operator:
        await stand.launch("bench", [gangs("running", 80)], 80)
        for place, own in costs.items():
            await _add_waiting(stand, range(applied, place - 2))
            for number in range(place - 2, applied := place + 1):
                cpu = operator.cpu()
                await _add_waiting(stand, [number])
                own.append((operator.cpu() - cpu) * 1000)
    for place, own in costs.items():
        show(f"ms of CPU for the {place}th and its two neighbours", own, 1)
    ratio = statistics.median(costs[300]) / statistics.median(costs[30])
    show("the 300th, to the 30th", [ratio], at_most=2)


async def replace_pods(stand, operator, count=40):
    """The operator's milliseconds of CPU for each."""
    pods = (await anext(stand.client.pages(resources.PODS, "bench")))["items"]
    bound, cpu = len(stand.bound["bench"]), operator.cpu()
    for pod in pods[:: len(pods) // count][:count]:
        meta = pod["metadata"]
        await stand.client.delete(
            resources.PODS, "bench", meta["name"], meta["uid"], gracePeriodSeconds=0
        )
        await stand.until_bound("bench", bound := bound + 1)
    await stand.quiet(GANGOP)
    return (operator.cpu() - cpu) * 1000 / count


async def one_large_set(pods):
    async with standing(pods // 4 + 10) as stand:
        async with stand.operator() as operator:
            alone = await stand.launch("alone", [gangs("small", 2)], 2)
            cpu = operator.cpu()
            launching = asyncio.create_task(
                stand.launch("bench", [gangs("s", 20, pods // 20)], pods)
            )
            await stand.until_bound("bench", pods // 10)
            beside = await stand.launch("beside", [gangs("small", 2)], 2)
            progress = len(stand.bound["bench"])
            found = {"seconds until all are bound": await launching}
            await stand.quiet(GANGOP)
            found["seconds of CPU"] = operator.cpu() - cpu
            found["seconds for a small set, alone"] = alone
            found["seconds for a small set, during the launch"] = beside
            found["part of the launch that was bound by then"] = progress / pods
            found["ms of CPU to replace one pod"] = await replace_pods(stand, operator)
            found["MB resident, at most"] = operator.megabytes()
        before = stand.writes(GANGOP)
        async with stand.operator() as operator:
            cpu = -1
            while operator.cpu() - cpu > 0.05:
                cpu = operator.cpu()
                await asyncio.sleep(2)
            cpu, started = operator.cpu(), time.monotonic()
            await asyncio.sleep(QUIET_SECONDS)
            found["per cent of a core, converged"] = (
                100 * (operator.cpu() - cpu) / (time.monotonic() - started)
            )
            found["writes from a restart until then"] = (stand.writes(GANGOP) - before).total()
            found["MB resident after the restart, at most"] = operator.megabytes()
    return found


async def scale(_):
    """One set of replicas of 20: 1,000 pods on 260 nodes, 10,000 on 2,510, and their ratio"""
    small, large = await one_large_set(1000), await one_large_set(10_000)
    for title, a in small.items():
        print(
            f"  {title:<46}{a:9.2f}{large[title]:9.2f}" + (f"{large[title] / a:7.1f}" if a else "")
        )
    show("MB resident at 10,000 pods", [max(v for k, v in large.items() if "MB" in k)], 0, 250)
    ratio = large["seconds of CPU"] / small["seconds of CPU"]
    show("CPU for 10,000 pods, to that for 1,000", [ratio], 1, at_most=12)
