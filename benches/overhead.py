"""Times benches/fit.py with and without gpumem, and under heaptrack if that is installed."""

import argparse
import re
import shutil
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import paired

WORKLOAD = [sys.executable, str(Path(__file__).with_name("fit.py").resolve())]


@dataclass
class Timing:
    importing: float
    training: float
    whole: float
    report: float | None


def measure(prefix: list[str]) -> Timing:
    started = time.perf_counter()
    done = paired.run(prefix + WORKLOAD)
    whole = time.perf_counter() - started
    times = re.findall(r"^([\d.]+) ([\d.]+)$", done.stdout, re.MULTILINE)[0]
    report = re.search(r"exit report took ([\d.]+) s", done.stderr)
    return Timing(float(times[0]), float(times[1]), whole, float(report[1]) if report else None)


def row(name: str, own: list[Timing], peer: list[Timing]) -> str:
    cells = [
        paired.ratio([getattr(a, part) for a in own], [getattr(b, part) for b in peer])
        for part in ("training", "importing", "whole")
    ]
    reports = [timing.report for timing in own if timing.report is not None]
    return f"| {name} | {' | '.join(cells)} | {f'{max(reports):.2f} s' if reports else ''} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--slow-rounds", type=int, default=3, help="for exact mode and heaptrack")
    arguments = parser.parse_args()
    gpumem = ["env", f"LD_PRELOAD={arguments.library.resolve()}", "GPUMEM_LOG=info"]
    quick = {"gpumem": gpumem, "with a host limit": [*gpumem, "GPUMEM_HOST_LIMIT=4GiB"]}
    slow = {"gpumem, exact": [*gpumem, "GPUMEM_SAMPLE=0"]}
    if shutil.which("heaptrack"):
        slow["heaptrack"] = ["heaptrack"]
    else:
        print("heaptrack is not installed, so there is no peer in this run.")

    measure([])
    first = paired.rounds(arguments.rounds, {"plain": [], **quick}, measure)
    second = paired.rounds(arguments.slow_rounds, {"plain": [], **slow}, measure)
    print(f"Plain training takes {statistics.median(t.training for t in first['plain']):.2f} s.")
    print("| | training | import | whole run | slowest exit report |\n|---|---|---|---|---|")
    for timings, tools in [(first, quick), (second, slow)]:
        for tool in tools:
            if timings[tool]:
                print(row(tool, timings[tool], timings["plain"]))
    print(row("the host limit, over gpumem", first["with a host limit"], first["gpumem"]))


if __name__ == "__main__":
    main()
