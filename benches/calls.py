"""Times single calls and start-up, counts their instructions, and checks that cost stays flat."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from functools import partial
from pathlib import Path

import paired

ROUNDS = 15
SCALE_ROUNDS = 5


def instructions(prefix: list[str], command: list[str]) -> int:
    counter = ["valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null"]
    counts = re.findall(r"I\s+refs:\s+([\d,]+)", paired.run(prefix + counter + command).stderr)
    return int(counts[0].replace(",", ""))


def small_pairs(calls: str, tools: dict[str, list[str]]) -> None:
    print("| malloc and free | 1 thread | 2 threads | 16 threads | instructions |")

    def measure(prefix: list[str]) -> list[float]:
        pairs = "500000" if "heaptrack" in prefix or "GPUMEM_SAMPLE=0" in prefix else "20000000"
        runs = (
            paired.run([*prefix, calls, threads, pairs, "0", "1"]) for threads in ("1", "2", "16")
        )
        return [paired.figures(done)[0] for done in runs]

    times = paired.rounds(ROUNDS, tools, measure)
    for tool, prefix in tools.items():
        sides = zip(zip(*times[tool], strict=True), zip(*times["plain"], strict=True), strict=True)
        cells = [paired.ratio(list(own), list(plain)) for own, plain in sides]
        if tool != "heaptrack":
            few, many = (
                instructions(prefix, [calls, "1", n, "0", "1"]) for n in ("100000", "300000")
            )
            cells.append(f"{(many - few) / 200_000:.0f}")
        print(f"| {tool} | {' | '.join(cells)} |")


def start_up(gpumem: list[str]) -> None:
    def measure(prefix: list[str]) -> float:
        started = time.perf_counter()
        subprocess.run([*prefix, "true"], check=True)
        return time.perf_counter() - started

    times = paired.rounds(500, {"plain": ["env"], "gpumem": gpumem}, measure)
    added = statistics.median(a - b for a, b in zip(times["gpumem"], times["plain"], strict=True))
    print(f"Starting `true` takes {1000 * added:.2f} ms longer.")


def tracked(library: Path, folder: Path, gpumem: list[str]) -> None:
    wheel, simulator = (
        Path(sysconfig.get_path("purelib")) / "tensorflow",
        library.parent / "cuda-sim",
    )
    links = [f"-L{simulator}", "-l:libcuda.so.1", f"-L{wheel}", "-l:libtensorflow_framework.so.2"]
    output = ["-o", str(folder / "tracked.so"), f"-Wl,-rpath,{wheel}:{simulator}"]
    flags = ["-std=c++17", "-O2", "-w", "-DNDEBUG", "-shared", "-fPIC", f"-I{wheel}/include"]
    paired.run(["c++", *flags, str(paired.WORKLOADS / "tracked.cpp"), *output, *links])
    command = [sys.executable, str(paired.WORKLOADS / "tracked.py"), str(folder / "tracked.so")]
    tools = {"plain": [], "gpumem": gpumem}
    times = paired.rounds(
        ROUNDS, tools, lambda prefix: paired.figures(paired.run(prefix + command))
    )
    for at, name in enumerate(["A tensor", "Its free", "A device block", "Its free"]):
        pairs = zip(times["gpumem"], times["plain"], strict=True)
        added = statistics.median(own[at] - plain[at] for own, plain in pairs)
        print(f"{name} takes {added / 1000:.2f} µs longer.")


def record_every_call(exact: list[str], command: list[str]) -> tuple[float, float, float]:
    """The µs that a pair takes, and the MiB of the peak RSS and of the record."""
    with tempfile.TemporaryDirectory() as runs:
        command = [*exact, f"GPUMEM_DIR={runs}", "GPUMEM_REPORT=none", *command]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            printed = process.stdout.read() if process.stdout else ""
            resident_kib = os.wait4(process.pid, 0)[2].ru_maxrss
        record_bytes = sum(file.stat().st_size for file in Path(runs).glob("*/*.gpumem"))
    return float(printed.split()[1]) / 1000, resident_kib / 1024, record_bytes / 2**20


def scale(calls: str, exact: list[str]) -> None:
    shapes = [(2, 1, 1), (2, 10, 1), (20, 1, 1), (2, 1, 10), (20, 10, 10), (20, 10, 100)]
    commands = {}
    for threads, millions, thousands in shapes:
        counts = [threads, millions * 10**6, 0, thousands * 1000]
        commands[f"{threads} | {counts[1]:,} | {counts[3]:,}"] = [calls, *map(str, counts)]
    results = paired.rounds(SCALE_ROUNDS, commands, partial(record_every_call, exact))
    print("| threads | pairs | callsites | µs a pair | peak RSS, MiB | record, MiB |")
    for shape, runs in results.items():
        times, resident, record = map(list, zip(*runs, strict=True))
        print(f"| {shape} | {paired.spread(times, 1)} | {max(resident):.0f} | {max(record):.1f} |")


def device_scale(library: Path, folder: Path, gpumem: list[str]) -> None:
    """The pool's rows make few calls to the simulator, which has one lock and is slow."""
    simulator, program = library.parent / "cuda-sim", str(folder / "device_calls")
    links = [f"-L{simulator}", "-l:libcuda.so.1", f"-Wl,-rpath,{simulator}"]
    source = str(paired.WORKLOADS / "device_calls.c")
    paired.run(["cc", "-O2", "-pthread", "-o", program, source, *links])

    def command(prefix: list[str], threads: int, blocks: int) -> list[str]:
        devices = ["env", "CUDA_VISIBLE_DEVICES=0,1,2,3,4,5,6,7", "CUDA_SIM_DEVICES=8"]
        return [*devices, *prefix, program, str(threads), "200000", str(blocks)]

    pooled = [*gpumem, "GPUMEM_POOL=on"]
    commands = {
        "plain": command([], 1, 30_000),
        "tracked": command(gpumem, 1, 30_000),
        "16 threads": command(pooled, 16, 10_000),
        "160 threads": command(pooled, 160, 10_000),
        "100,000 blocks": command(pooled, 1, 100_000),
        "1,000,000 blocks": command(pooled, 1, 1_000_000),
    }
    runs = paired.rounds(SCALE_ROUNDS, commands, lambda own: paired.figures(paired.run(own)))
    times, sizes = ({name: [run[at] for run in own] for name, own in runs.items()} for at in (0, 1))
    for few, many in [("16 threads", "160 threads"), ("100,000 blocks", "1,000,000 blocks")]:
        print(f"A pooled pair with {many} against {few}: {paired.ratio(times[many], times[few])}")
    added = [a - b for a, b in zip(sizes["tracked"], sizes["plain"], strict=True)]
    print(f"Bytes for each tracked block: {paired.spread(added)}")
    print(f"Bytes for each pooled block: {paired.spread(sizes['1,000,000 blocks'])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    library = parser.parse_args().library.resolve()
    tools = paired.tools(library)
    with tempfile.TemporaryDirectory() as name:
        folder, calls = Path(name), f"{name}/calls"
        paired.run(["cc", "-O2", "-pthread", "-o", calls, str(paired.WORKLOADS / "calls.c")])
        small_pairs(calls, tools)
        start_up(tools["gpumem"])
        tracked(library, folder, tools["gpumem"])
        device_scale(library, folder, tools["gpumem"])
        scale(calls, tools["gpumem, exact"])


if __name__ == "__main__":
    main()
