"""What the benchmarks share: paired rounds in a shuffled order, and intervals for their ratios."""

import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")

WORKLOADS = Path(__file__).resolve().with_name("workloads")
ON_CPU = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": "-1"}


def tools(library: Path) -> dict[str, list[str]]:
    """The start of a command for each tool that can watch any program."""
    gpumem = ["env", f"LD_PRELOAD={library.resolve()}", "GPUMEM_LOG=info"]
    return {
        "plain": [],
        "gpumem": gpumem,
        "gpumem, exact": [*gpumem, "GPUMEM_SAMPLE=0"],
        "jemalloc's profiler": [
            "env",
            "LD_PRELOAD=libjemalloc.so.2",
            "MALLOC_CONF=prof:true,prof_final:true",
        ],
        "heaptrack": ["heaptrack"],
    }


def figures(done: subprocess.CompletedProcess[str]) -> list[float]:
    """The numbers that a workload printed."""
    return [float(word) for word in re.findall(r"^took (.*)", done.stdout, re.MULTILINE)[0].split()]


def run(command: list[str]) -> subprocess.CompletedProcess[str]:
    """Runs a workload on the CPU, in a folder of its own."""
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            command, cwd=folder, env=ON_CPU, capture_output=True, text=True, timeout=600
        )
    if done.returncode != 0 or "cannot be preloaded" in done.stderr:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return done


def rounds(
    count: int, tools: dict[str, list[str]], measure: Callable[[list[str]], Result]
) -> dict[str, list[Result]]:
    """Measures under each tool, which is the start of a command, once in every round."""
    results: dict[str, list[Result]] = {tool: [] for tool in tools}
    for number in range(count):
        if sys.stderr.isatty():
            print(f"round {number + 1} of {count}", end="\r", file=sys.stderr)
        for tool in random.Random(number).sample(list(tools), len(tools)):
            results[tool].append(measure(tools[tool]))
    return results


def spread(values: list[float], digits: int = 0) -> str:
    """The median, and the least and the most."""
    median, low, high = statistics.median(values), min(values), max(values)
    return f"{median:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def ratio(own: list[float], peer: list[float], digits: int = 2) -> str:
    """The median of each round's ratio, and its 95% bootstrap interval."""
    ratios, draws = [a / b for a, b in zip(own, peer, strict=True)], random.Random(0)
    medians = sorted(statistics.median(draws.choices(ratios, k=len(ratios))) for _ in range(2000))
    median, low, high = statistics.median(ratios), medians[50], medians[1949]
    return f"{median:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"
