"""Times a step of PyTorch and of JAX, beside PyTorch's own record of its memory."""

import argparse
import statistics
import sys
from pathlib import Path

import paired


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--workloads", nargs="+", default=["torch-cpu", "jax", "torch-cuda"])
    arguments = parser.parse_args()
    simulator = arguments.library.resolve().with_name("cuda-sim")
    paths = ["env", f"LD_LIBRARY_PATH={simulator}:{simulator}/13", f"PYTHONPATH={simulator}"]
    script = str(paired.WORKLOADS / "torch_and_jax.py")
    for workload in arguments.workloads:
        tools = {"plain": [], "gpumem": paired.tools(arguments.library)["gpumem"]}
        devices = []
        if workload == "torch-cuda":
            tools["_record_memory_history"], devices = ["HISTORY=1"], ["CUDA_VISIBLE_DEVICES=0"]
        commands = {
            tool: [*paths, *devices, *prefix, sys.executable, script, workload]
            for tool, prefix in tools.items()
        }
        times = paired.rounds(
            arguments.rounds, commands, lambda own: paired.figures(paired.run(own))[0]
        )
        plain = times.pop("plain")
        print(f"{workload}: a plain step takes {1000 * statistics.median(plain):.2f} ms")
        for tool, own in times.items():
            added = statistics.median(a - b for a, b in zip(own, plain, strict=True))
            print(
                f"  {tool}: {paired.ratio(own, plain)}, or {1000 * added:.2f} ms more", flush=True
            )


if __name__ == "__main__":
    main()
