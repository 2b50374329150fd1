"""Has gpumem search a heap, and prints the MiB that this added to the peak resident set."""

import os
import random
import re
import sys
import time
from pathlib import Path

OBJECTS = 10_000_000
LONGEST_SEARCH_SECONDS = 5.5


class Row:
    def __init__(self, value: float) -> None:
        self.value = value


def status_mib(key: str) -> float:
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def begin() -> float:
    """Waits for earlier searches to end, and starts a new peak."""
    time.sleep(LONGEST_SEARCH_SECONDS)
    print("measuring", file=sys.stderr, flush=True)
    Path("/proc/self/clear_refs").write_text("5")
    return status_mib("VmRSS")


def grow() -> float:
    """Keeps tensors of 1 MiB, which are subtracted."""
    import tensorflow as tf

    rows = tf.square(tf.ones([512, 512]))
    before, kept = begin(), []
    for _ in range(32):
        kept.append(tf.square(rows))
        time.sleep(0.1)
    return status_mib("VmHWM") - before - len(kept)


def ask(shape: str) -> float:
    """Leaves the question that `gpumem why` would, for a search of every object."""
    kept: list[object] = [float(number) for number in range(OBJECTS)]
    if shape == "instances":
        kept = [Row(float(number)) for number in range(OBJECTS // 2)]
    if shape == "shuffled":
        random.Random(0).shuffle(kept)
    before = begin()
    record = next(Path("gpumem-runs").glob(f"*/{os.getpid()}-*.gpumem"))
    record.with_suffix(".question").write_bytes(bytes(8))
    time.sleep(LONGEST_SEARCH_SECONDS)
    return status_mib("VmHWM") - before


print("took", grow() if sys.argv[1] == "tensors" else ask(sys.argv[1]))
