"""Compares predicted batches with bisection on the simulator, and times the reading of plans.

Usage: batches.py RELEASE_FOLDER [NETWORK] [MODE]
"""

import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from paired import WORKLOADS, figures

KERAS_2 = {"TF_USE_LEGACY_KERAS": "1"}


class Case(NamedTuple):
    network: str
    mode: str
    first_batch: int
    remark: str = ""
    variables: dict[str, str] | None = None


CASES = [
    Case("autoencoder", "fit", 1000),
    Case("transformer", "fit", 32),
    Case("unet", "fit", 16),
    Case("transformer", "eager", 16),
    Case("vgg", "fit", 32, "memory growth", {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}),
    Case("resnet", "fit", 32, "pool", {"GPUMEM_POOL": "on"}),
    Case("recommender", "fit", 2048, "Keras 2", KERAS_2),
    Case("transformer", "mirrored", 48, "two devices", {"CUDA_SIM_DEVICES": "2"}),
    Case("transformer", "xla", 512),
    Case("vgg", "xla", 2048, "Keras 2", KERAS_2),
    Case("autoencoder", "xla", 65536),
    Case("recommender", "xla", 4096),
    *(Case(network, "compile", 16) for network in ("autoencoder", "transformer", "resnet")),
]


def run(release: Path, case: Case, batch: int) -> tuple[Any, subprocess.CompletedProcess[str]]:
    """Returns the JSON report too."""
    compiler = Path(sysconfig.get_path("purelib"), "nvidia/cuda_nvcc")
    variables = {
        "LD_LIBRARY_PATH": str(release / "cuda-sim"),
        "TF_CUDNN_USE_AUTOTUNE": "0",
        "XLA_FLAGS": f"--xla_gpu_cuda_data_dir={compiler} --xla_gpu_autotune_level=0",
    }
    program = [sys.executable, str(WORKLOADS / "networks.py"), case.network, str(batch), case.mode]
    gpumem = str(release / "gpumem")
    with tempfile.TemporaryDirectory() as runs:
        done = subprocess.run(
            [gpumem, "run", "--dir", runs, "--log", "info", "--", *program],
            env=os.environ | variables | (case.variables or {}),
            capture_output=True,
            text=True,
            timeout=900,
            check=False,
        )
        found = json.loads(subprocess.check_output([gpumem, "report", runs, "--format", "json"]))
    if done.returncode and found["verdict"] != "out-of-memory":
        sys.exit(f"{case} failed at batch {batch}:\n{done.stderr[-3000:]}")
    return found, done


def compile_time(release: Path, case: Case) -> str:
    _, done = run(release, case, case.first_batch)
    plans = [float(own) for own in re.findall(r"reading a plan took ([\d.]+) s", done.stderr)]
    (seconds,) = figures(done)
    return (
        f"{sum(plans):.3f} s for {len(plans)} plans, {sum(plans) / seconds:.1%} of {seconds:.1f} s"
    )


def measure(release: Path, case: Case) -> str:
    """Bisects, to within 1%, upwards from the prediction if it fits and downwards if not."""

    def fits(batch: int) -> bool:
        return bool(run(release, case, batch)[0]["verdict"] != "out-of-memory")

    first, _ = run(release, case, case.first_batch)
    start = f"{case.first_batch:,}{', failed' if first['verdict'] == 'out-of-memory' else ''}"
    predicted = first["batch"] and first["batch"]["largest_that_fits"]
    if not predicted:
        return f"{start} | none | | |"
    is_safe, stride = fits(predicted), predicted // 25 + 1
    low, high = (predicted, predicted + stride) if is_safe else (predicted - stride, predicted)
    while fits(high) if is_safe else not fits(low):
        stride *= 2
        low, high = (high, high + stride) if is_safe else (max(low - stride, 1), low)
    while high - low > max(1, low // 100):
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    verdict = "yes" if is_safe else "no"
    return f"{start} | {predicted:,} | {verdict} | {low:,} | {predicted / low - 1:+.1%}"


def main(release: Path, wanted: list[str]) -> None:
    print("| Network | Mode | From batch | Predicted | Fits | Bisected | Difference |")
    for case in CASES:
        if {*wanted} <= {case.network, case.mode}:
            mode = ", ".join(filter(None, [case.mode, case.remark]))
            cells = (compile_time if case.mode == "compile" else measure)(release, case)
            print(f"| {case.network} | {mode} | {cells} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
