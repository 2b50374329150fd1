"""Times the Keras fit under two settings at once, each on a core of its own.

What slows a shared machine then slows both, so small differences show. The cores swap each round.
"""

import argparse
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import overhead
import paired


def compare(own: list[str], peer: list[str], rounds: int) -> str:
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        sys.exit("This benchmark needs two cores.")
    seconds: list[list[float]] = []
    for _ in range(rounds):
        cores.reverse()
        pinned = [["taskset", "-c", str(core)] for core in cores]
        with ThreadPoolExecutor(2) as threads:
            commands = [
                [*pin, *side, sys.executable] for pin, side in zip(pinned, [own, peer], strict=True)
            ]
            timings = threads.map(overhead.measure, ["fit"] * 2, commands)
            seconds.append([timing.working for timing in timings])
    return paired.ratio([pair[0] for pair in seconds], [pair[1] for pair in seconds])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--rounds", type=int, default=14)
    arguments = parser.parse_args()
    gpumem = ["env", f"LD_PRELOAD={arguments.library.resolve()}"]
    limited = [*gpumem, "GPUMEM_HOST_LIMIT=4GiB"]
    print("A host limit over gpumem:", compare(limited, gpumem, arguments.rounds), flush=True)
    print("gpumem over plain:", compare(gpumem, [], arguments.rounds))


if __name__ == "__main__":
    main()
