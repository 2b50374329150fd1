"""Times benches/fit.py with and without gpumem, and under heaptrack if that is installed.

Each round runs every tool once, in a shuffled order. Ratios are to the same round's plain run.
"""

import argparse
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

WORKLOAD = [sys.executable, str(Path(__file__).with_name("fit.py").resolve())]


@dataclass
class Timing:
    importing: float
    training: float
    whole: float
    report: float | None


def run(prefix: list[str]) -> Timing:
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": "-1"}
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        done = subprocess.run(
            prefix + WORKLOAD, cwd=folder, env=environment, capture_output=True, text=True
        )
        whole = time.perf_counter() - started
    times = re.search(r"^([\d.]+) ([\d.]+)$", done.stdout, re.MULTILINE)
    if times is None:
        sys.exit(f"{prefix + WORKLOAD} failed:\n{done.stderr}")
    report = re.search(r"exit report took ([\d.]+) s", done.stderr)
    return Timing(float(times[1]), float(times[2]), whole, float(report[1]) if report else None)


def median_with_interval(ratios: list[float]) -> str:
    """The median, and its 95% bootstrap interval."""
    draws = random.Random(0)
    medians = sorted(statistics.median(draws.choices(ratios, k=len(ratios))) for _ in range(2000))
    return f"{statistics.median(ratios):.2f} ({medians[50]:.2f} to {medians[1949]:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    gpumem = ["env", f"LD_PRELOAD={arguments.library.resolve()}", "GPUMEM_LOG=info"]
    tools = {"plain": [], "gpumem": gpumem, "gpumem, exact": [*gpumem, "GPUMEM_SAMPLE=0"]}
    if shutil.which("heaptrack"):
        tools["heaptrack"] = ["heaptrack"]
    else:
        print("heaptrack is not installed, so there is no peer in this run.")

    run([])
    timings: dict[str, list[Timing]] = {tool: [] for tool in tools}
    for number in range(arguments.rounds):
        print(f"round {number + 1} of {arguments.rounds}", file=sys.stderr)
        for tool in random.Random(number).sample(list(tools), len(tools)):
            timings[tool].append(run(tools[tool]))

    plain = timings.pop("plain")
    print(f"Plain training takes {statistics.median(t.training for t in plain):.2f} s.")
    print("| | training | import | whole run | slowest exit report |\n|---|---|---|---|---|")
    for tool, own in timings.items():
        pairs = list(zip(own, plain, strict=True))
        cells = [
            median_with_interval([getattr(a, part) / getattr(b, part) for a, b in pairs])
            for part in ("training", "importing", "whole")
        ]
        reports = [timing.report for timing in own if timing.report is not None]
        print(f"| {tool} | {' | '.join(cells)} | {f'{max(reports):.2f} s' if reports else ''} |")


if __name__ == "__main__":
    main()
