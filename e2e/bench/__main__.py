import argparse
import asyncio
import statistics
import time

from e2e.bench.stand import QUIET_SECONDS, standing
from gangop.kube import resources
from tests.builders import clique, clique_set, group, pod_spec

POD = pod_spec(gpus=1)
GANGOP, JOBS = "gangop", "job-controller"


def job(name, pods, pod=POD):
    template = {"spec": pod | {"restartPolicy": "Never"}}
    spec = {"parallelism": pods, "completions": pods, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def gangs(name, pods, replicas=1, pod=POD):
    return clique_set(name, clique("w", pods, pod=pod), replicas=replicas)


def show(title, values, digits=2):
    values = sorted(values)
    spread = f"  ({values[0]:.{digits}f} to {values[-1]:.{digits}f}, n={len(values)})"
    print(
        f"  {title:<52}{statistics.median(values):9.{digits}f}{spread * (len(values) > 1)}",
        flush=True,
    )


async def launch(size, bodies, pods, *flags):
    """The seconds, and for each pod the writes and the operator's milliseconds of CPU."""
    async with standing(size) as stand:
        if bodies[0]["kind"] == "Job":
            await stand.launch("warm", [job("warm", 1, pod_spec())], 1)
            before = await stand.quiet(JOBS, 4)
            seconds = await stand.launch("bench", bodies, pods)
            return seconds, (await stand.quiet(JOBS, 4) - before).total() / pods, 0
        async with stand.operator(*flags) as operator:
            await stand.launch("warm", [gangs("warm", 1, pod=pod_spec())], 1)
            before, cpu = await stand.quiet(GANGOP, 4), operator.cpu()
            seconds = await stand.launch("bench", bodies, pods)
            writes = await stand.quiet(GANGOP) - before
            return seconds, writes.total() / pods, (operator.cpu() - cpu) * 1000 / pods


async def sets(pairs):
    """100 sets of 20 pods on 500 nodes"""
    ours = [gangs(f"s{k}", 20) for k in range(100)]
    ways = {
        "Job controller": ([job(f"j{k}", 20) for k in range(100)], 2000),
        "gangop": (ours, 2000),
        "gangop, gated": (ours, 2000, "--direct-launch=false"),
    }
    runs = {name: [] for name in ways}
    for pair in range(pairs):
        for name, way in list(ways.items())[:: -1 if pair % 2 else 1]:
            runs[name].append(await launch(500, *way))
    for name, own in runs.items():
        show(f"{name}: seconds until all are bound", [run[0] for run in own], 1)
        show(f"{name}: writes a pod", [run[1] for run in own])
        if name != "Job controller":
            paired = zip(own, runs["Job controller"], strict=True)
            show(f"{name}: time, to the Job controller's", [a[0] / b[0] for a, b in paired])
            show(f"{name}: ms of CPU a pod", [run[2] for run in own])


async def replicas(pairs):
    """One set of 500 replicas of 2 pods"""
    runs = [await launch(500, [gangs("s", 2, 500)], 1000) for _ in range(pairs)]
    for position, title in enumerate(("seconds", "writes a pod", "ms of CPU a pod")):
        show(title, [run[position] for run in runs])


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


PARTS = {part.__name__: part for part in (sets, replicas, gates, scale)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--pairs", type=int, default=3)
    arguments = parser.parse_args()
    for chosen in map(PARTS.__getitem__, arguments.parts):
        print(chosen.__doc__, flush=True)
        asyncio.run(chosen(arguments.pairs))
