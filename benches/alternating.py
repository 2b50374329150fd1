"""Times the workloads in processes that all stay alive, and take turns of a third of a second.

What slows a shared machine then slows each side alike, so small differences show. One start of a
process may be a few percent faster than another, so each round starts them afresh.
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import overhead
import paired

TURNS = 12


def one_round(workload: str, sides: dict[str, list[str]], seed: int) -> dict[str, float]:
    """Each side's mean time for a turn."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        script = [sys.executable, str(paired.WORKLOADS / "timed.py"), workload, "turns"]
        processes = {
            name: stack.enter_context(
                subprocess.Popen(
                    ["timeout", "600", "env", "GPUMEM_REPORT=none", *variables, *script],
                    cwd=folder,
                    env=paired.ON_CPU,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for name, variables in sides.items()
        }

        def turn(name: str) -> float:
            process = processes[name]
            assert process.stdin and process.stdout
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        order, times = random.Random(seed), {name: [turn(name)] for name in sides}
        for _ in range(TURNS):
            for name in order.sample(list(sides), len(sides)):
                times[name].append(turn(name))
    return {name: statistics.mean(own[1:]) for name, own in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--workloads", nargs="+", default=overhead.WORKLOADS)
    parser.add_argument("--also", nargs="*", default=["GPUMEM_HOST_LIMIT=4GiB"], metavar="NAME=X")
    arguments = parser.parse_args()
    gpumem = f"LD_PRELOAD={arguments.library.resolve()}"
    sides = {"plain": [], "gpumem": [gpumem]} | {also: [gpumem, also] for also in arguments.also}
    for workload in arguments.workloads:
        rounds = [one_round(workload, sides, seed) for seed in range(arguments.rounds)]
        for name in list(sides)[1:]:
            ratio = paired.ratio([own[name] for own in rounds], [own["plain"] for own in rounds])
            print(f"{workload}, {name}: {ratio}", flush=True)


if __name__ == "__main__":
    main()
