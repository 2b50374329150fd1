"""Times each workload against itself, in one process, with gpumem switched in and out.

A turn is ten steps, so whatever slows a shared machine slows both sides alike. gpumem's own thread
runs in both, so its processor time is added to gpumem's side, as if no core were spare for it.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import overhead
import paired


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--length", type=int, default=4, help="times the workload's usual amount")
    parser.add_argument("--workloads", nargs="+", default=overhead.WORKLOADS)
    parser.add_argument("--sides", nargs="+", default=["gpumem", "control"], help="or NAME=VALUE")
    arguments = parser.parse_args()
    gpumem = paired.tools(arguments.library)["gpumem"]
    with tempfile.TemporaryDirectory() as folder:
        switch = f"{folder}/switch.so"
        paired.run(["cc", "-O2", "-shared", "-fPIC", "-o", switch, f"{paired.WORKLOADS}/switch.c"])
        for workload in arguments.workloads:
            turns = [f"{paired.WORKLOADS}/turns.py", workload, switch, str(arguments.length)]
            sides = {
                side: [*gpumem, side, sys.executable, *turns]
                if "=" in side
                else [*gpumem, sys.executable, *turns, side]
                for side in arguments.sides
            }
            runs = paired.rounds(arguments.rounds, sides, lambda c: paired.figures(paired.run(c)))
            for side, figures in runs.items():
                own = [with_it + share * without for with_it, without, share in figures]
                ratio = paired.ratio(own, [without for _, without, _ in figures], digits=3)
                threads = max(share for *_, share in figures)
                print(f"{workload}, {side}: {ratio}; its thread up to {threads:.1%}", flush=True)


if __name__ == "__main__":
    main()
