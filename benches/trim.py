"""Measures what GPUMEM_TRIM=on gives back of a script's retained memory, and what that costs."""

import argparse
import statistics
import sys
from pathlib import Path

import paired

HERE = Path(__file__).resolve().parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("script", type=Path, nargs="?", default=HERE / "shuffled_epochs.py")
    parser.add_argument("--rounds", type=int, default=21)
    arguments = parser.parse_args()

    def measure(prefix: list[str]) -> list[float]:
        workload = [sys.executable, str(HERE / "retained.py"), str(arguments.script.resolve())]
        return [float(word) for word in paired.run(prefix + workload).stdout.split()[-3:]]

    gpumem = ["env", f"LD_PRELOAD={arguments.library.resolve()}"]
    tools = {"off": gpumem, "on": [*gpumem, "GPUMEM_TRIM=on"]}
    results = paired.rounds(arguments.rounds, tools, measure)
    off, on = ([list(column) for column in zip(*results[tool], strict=True)] for tool in tools)
    print("| retained MiB | off | on | removed |\n|---|---|---|---|")
    for column, moment in enumerate(["as the script ends", "0.25 s later"]):
        without, trimmed = off[column], on[column]
        removed = 1 - statistics.median(trimmed) / statistics.median(without)
        print(f"| {moment} | {paired.spread(without)} | {paired.spread(trimmed)} | {removed:.0%} |")
    print(f"Processor time, on over off: {paired.ratio(on[2], off[2])}")


if __name__ == "__main__":
    main()
