"""Runs seeded schedules: `--seeds A:B [--jobs N]`, or `--seed N` to replay one aloud."""

import argparse
import gc
import logging
import multiprocessing
import os
import sys
import time
import traceback
from collections import Counter

from tests.simulator import crashes, mutations, schedule, sets


def _attempt(seed, verbose=False):
    started = time.process_time()
    try:
        (digest, reached), failure = schedule.run(seed, verbose), None
    except Exception as error:
        digest, reached = None, ()
        failure = str(error) if isinstance(error, AssertionError) else traceback.format_exc()
        if fault := schedule.fault_of(seed):
            failure = f"after {fault.__name__}: {failure}"
    return seed, digest, failure, reached, time.process_time() - started


def _attempts(seeds, jobs):
    if jobs == 1:
        yield from map(_attempt, seeds)
    else:
        with multiprocessing.get_context("fork").Pool(jobs) as pool:
            yield from pool.imap(_attempt, seeds, chunksize=10)


def _span(text):
    first, end = map(int, text.split(":"))
    if end <= first:
        raise ValueError(text)
    return range(first, end)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulator", description=__doc__)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--seeds", type=_span, metavar="A:B", help="from A up to, but without, B")
    which.add_argument("--seed", type=int, help="replay one, and print every stored change")
    which.add_argument(
        "--crashes", action="store_true", help="crash at each write of each scenario"
    )
    parser.add_argument("--crowded", action="store_true", help="only the seeds with neighbours")
    parser.add_argument(
        "--services",
        nargs="?",
        const="",
        metavar="FAULT",
        help="only the seeds with a service, and a fault with this in its name",
    )
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument("--digests", action="store_true", help="print a digest of each run")
    parser.add_argument("--first", action="store_true", help="stop at the first failure")
    parser.add_argument("--mutation", type=int, help="break gangop first, by its place in the list")
    options = parser.parse_args()
    if options.mutation is not None:
        mutations.MUTATIONS[options.mutation].applied().start()
    if options.seed is not None:
        seed, digest, failure, *_ = _attempt(options.seed, verbose=True)
        print(f"Seed {seed} passes: {digest}" if digest else f"Seed {seed} fails: {failure}")
        return int(digest is None)
    logging.getLogger("gangop").addHandler(logging.NullHandler())
    # Most of the heap is code and schemas, which no collection needs to visit.
    gc.freeze()
    gc.set_threshold(50_000)
    return _sweep() if options.crashes else _explore(options)


def _sweep():
    for name in crashes.SCENARIOS:
        count = sum(crashes.sweep(name, direct_launch=each) for each in (True, False))
        print(f"{name}: {count} crashes, each with the clean run's end.", flush=True)
    return 0


def _explore(options):
    count, failed, seconds, paths = 0, 0, 0.0, Counter()
    seeds = [
        s for s in options.seeds if not options.crowded or schedule.theme_of(s) in sets.CROWDED
    ]
    if options.services is not None:
        seeds = [s for s in seeds if (f := schedule.fault_of(s)) and options.services in f.__name__]
    if not seeds:
        sys.exit("No seed in that span is of that kind.")
    for seed, digest, failure, reached, spent in _attempts(seeds, options.jobs):
        paths.update(reached)
        count, failed, seconds = count + 1, failed + (digest is None), seconds + spent
        if digest is None:
            print(f"Seed {seed} fails: {failure}".replace("\n", "\n    "), flush=True)
            if options.first:
                break
        elif options.digests:
            print(f"Seed {seed} passes: {digest}")
    print(f"{count} schedules, {failed} failed, {seconds / count:.3f} s of CPU each.")
    for path, times in paths.most_common():
        print(f"{times} with {path}")
    if failed:
        print("Replay one with: python -m tests.simulator --seed N")
    return int(failed > 0)


if __name__ == "__main__":
    # The order of a set of strings decides the order of some writes.
    if os.environ.get("PYTHONHASHSEED") != "0":
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    sys.exit(main())
