"""`make bench`: gangop beside the Job controller, on a real control plane."""

import argparse
import asyncio

from e2e.bench.encodings import encodings
from e2e.bench.growth import scale, waiting
from e2e.bench.launches import gates, replicas, sets

PARTS = {part.__name__: part for part in (sets, replicas, gates, waiting, scale, encodings)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--pairs", type=int, default=3)
    arguments = parser.parse_args()
    for chosen in map(PARTS.__getitem__, arguments.parts):
        print(chosen.__doc__, flush=True)
        asyncio.run(chosen(arguments.pairs))
