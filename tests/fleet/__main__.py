"""Replays jobs and node faults through gangop, a strict FIFO queue and a greedy one."""

import argparse
import gc
import itertools
import math
from dataclasses import replace

from tests.fleet import baselines, report, traces
from tests.fleet.replay import replay
from tests.fleet.scenario import NODE_GPUS, Job, Scenario
from tests.fleet.traces import DAY, TraceError

RUN = "run"
# Beside the long run there are this many nodes, for its spare and for a queue of other jobs.
OTHER_NODES = 4


def _at_least(least):
    def whole_number(text):
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be {least} or more")
        return int(text)

    return whole_number


def _parser():
    parser = argparse.ArgumentParser(prog="python -m tests.fleet", description=__doc__)
    add = parser.add_argument
    add("--jobs", metavar="CSV", help=f"with {', '.join(traces.COLUMNS)} (default: made up)")
    add("--faults", metavar="JSON", help="with node_id, event_time, event_type (default: made up)")
    add("--only", choices=("queue", "faults"), help="leave out the other replay")
    for flag, default, least, words in (
        ("--seed", 1, 0, "of the traces that are made up"),
        ("--skip", 0, 0, "jobs to leave out at the start of the trace"),
        ("--count", 150, 1, "jobs to replay"),
        ("--nodes", 24, 1, f"of {NODE_GPUS} GPUs each"),
        ("--run-nodes", 16, 1, "the size of the long run that the faults strike"),
        ("--skip-days", 0, 0, "days to leave out at the start of the faults"),
        ("--days", 10, 1, "days of faults to replay"),
        ("--startup", 60, 0, "seconds from a pod's binding until it runs"),
        ("--grace", 30, 1, "seconds that a deleted pod takes to stop"),
        ("--lost-after", 60, 1, "seconds from a fault until its node counts as lost"),
    ):
        text = f"{words} (default: {default})"
        add(flag, type=_at_least(least), default=default, metavar="N", help=text)
    return parser


def _queue_scenario(args):
    if args.jobs:
        jobs = traces.read_jobs(args.jobs)
    else:
        jobs = traces.made_up_jobs(args.seed, args.skip + args.count, args.nodes)
    jobs = traces.window(jobs, args.skip, args.count)
    if (most := max(job.pods for job in jobs)) > args.nodes and args.only != "faults":
        raise TraceError(f"A job needs {most} nodes, so --nodes must be at least that.")
    return Scenario(args.nodes, jobs, (), args.startup, args.grace, args.lost_after)


def _fault_scenario(args, queue):
    """One endless run, on a cluster that is kept full by jobs of one node."""
    nodes, first, end = args.run_nodes + OTHER_NODES, args.skip_days * DAY, args.days * DAY
    if args.faults:
        faults = traces.read_faults(args.faults)
    else:
        faults = traces.made_up_faults(args.seed, nodes, first + end)
    faults = [
        fault._replace(start=fault.start - first, end=fault.end - first)
        for fault in faults
        if fault.node < nodes and first <= fault.start < first + end
    ]
    # Each other job lasts as long as one of the trace would if it ran on one node.
    work = [max(job.duration * job.size / NODE_GPUS, 1) for job in queue.jobs]
    others, left = [], nodes * end
    for number, duration in enumerate(itertools.cycle(work)):
        others.append(Job(f"job{number}", args.startup, duration, NODE_GPUS))
        if (left := left - duration - args.startup) < 0:
            break
    run = Job(RUN, 0, math.inf, args.run_nodes * NODE_GPUS)
    return replace(queue, nodes=nodes, jobs=[run, *others], faults=faults, most_waiting=1, end=end)


def _compared(scenario):
    queues = {"gangop": replay, "FIFO": baselines.fifo, "greedy": baselines.greedy}
    return {name: run(scenario) for name, run in queues.items()}


def _replay_queue(scenario):
    days = scenario.jobs[-1].submitted / DAY
    print(f"{len(scenario.jobs)} jobs in {days:.1f} days, on {scenario.nodes} nodes\n", flush=True)
    records = _compared(scenario)
    print(report.queue_table(records, scenario.jobs), end="\n\n")
    return list(report.queue_targets(records, scenario.jobs))


def _replay_faults(scenario):
    run, *others = scenario.jobs
    faults = f"{len(scenario.faults)} faults in {scenario.end / DAY:.0f} days"
    print(f"{faults}, with a run on {run.pods} of {scenario.nodes} nodes\n", flush=True)
    spared = replay(replace(scenario, jobs=[run._replace(spares=1), *others]))
    print(report.fault_table({"with a spare": spared} | _compared(scenario), RUN), end="\n\n")
    return [report.fault_target(spared, scenario, RUN)]


def main(argv=None):
    args = (parser := _parser()).parse_args(argv)
    try:
        queue = _queue_scenario(args)
        faults = _fault_scenario(args, queue)
    except TraceError as error:
        parser.exit(2, f"{error}\n")
    rows = [("Measure", "Target", "gangop", "")]
    rows += _replay_queue(queue) if args.only != "faults" else ()
    rows += _replay_faults(faults) if args.only != "queue" else ()
    print(report.table(rows))


if __name__ == "__main__":
    gc.freeze()  # As the operator's own process does.
    gc.set_threshold(20_000)
    main()
