"""Times the TensorFlow workloads with no tool, under gpumem, and under other profilers."""

import argparse
import re
import statistics
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import paired

WORKLOADS = ["fit", "eager", "pipeline"]


@dataclass
class Timing:
    importing: float
    working: float
    resident_kib: float
    whole: float
    report: float | None


def measure(workload: str, prefix: list[str]) -> Timing:
    """`prefix` ends with whatever runs a Python script."""
    started = time.perf_counter()
    done = paired.run([*prefix, str(paired.WORKLOADS / "timed.py"), workload])
    whole = time.perf_counter() - started
    importing, working, resident_kib = paired.figures(done)
    report = re.search(r"exit report took ([\d.]+) s", done.stderr)
    return Timing(importing, working, resident_kib, whole, float(report[1]) if report else None)


def row(name: str, own: dict[str, list[Timing]], plain: dict[str, list[Timing]]) -> str:
    """The import and the memory are those of every workload's runs."""
    ours, theirs = ([run for runs in side.values() for run in runs] for side in (own, plain))

    def ratio(part: str, ours: list[Timing], theirs: list[Timing]) -> str:
        return paired.ratio([getattr(a, part) for a in ours], [getattr(b, part) for b in theirs])

    added = [(a.resident_kib - b.resident_kib) / 1024 for a, b in zip(ours, theirs, strict=True)]
    reports = [run.report for run in ours if run.report is not None]
    cells = [
        *(ratio("working", own[workload], plain[workload]) for workload in WORKLOADS),
        ratio("importing", ours, theirs),
        ratio("whole", own["fit"], plain["fit"]),
        f"{statistics.median(added):+.0f}",
        f"{max(reports):.2f}" if reports else "",
    ]
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--slow-rounds", type=int, default=3, help="how many have the slow tools")
    arguments = parser.parse_args()
    tools = paired.tools(arguments.library)
    tools = {name: [*prefix, sys.executable] for name, prefix in tools.items()}
    tools["memray"] = [sys.executable, "-m", "memray", "run", "--quiet", "--native", "-o", "trace"]
    tools["TensorFlow's profiler"] = ["env", "PROFILED=1", sys.executable]

    measure("eager", tools["plain"])
    timings: dict[str, dict[str, list[Timing]]] = {tool: {} for tool in tools}
    quick = {name: tools[name] for name in ("plain", "gpumem")}
    for workload in WORKLOADS:
        first = paired.rounds(arguments.slow_rounds, tools, partial(measure, workload))
        rest = paired.rounds(
            arguments.rounds - arguments.slow_rounds, quick, partial(measure, workload)
        )
        for tool in tools:
            timings[tool][workload] = first[tool] + rest.get(tool, [])

    print(f"| | {' | '.join(WORKLOADS)} | import | whole fit | MiB | report, s |")
    for tool, own in timings.items():
        plain = {name: timings["plain"][name][: len(runs)] for name, runs in own.items()}
        if tool != "plain":
            print(row(tool, own, plain))


if __name__ == "__main__":
    main()
