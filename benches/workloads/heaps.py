"""Builds a heap, and then grows until gpumem has searched it a few times.

It prints the resident set that the searches added, in MiB.
"""

import random
import re
import sys
import time
from pathlib import Path
from typing import Any

OBJECTS = 10_000_000


class Row:
    def __init__(self, value: float) -> None:
        self.value = value


def status_mib(key: str) -> float:
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def build(shape: str) -> tuple[Any, Any]:
    """What is kept beside the leak, and what makes each leaked block."""
    if shape == "tensors":
        import tensorflow as tf

        rows = tf.ones([512, 512])
        return rows, lambda: tf.square(rows)
    if shape == "numbers":
        return [float(number) for number in range(OBJECTS)], lambda: bytearray(1 << 20)
    if shape == "instances":
        return [Row(float(number)) for number in range(OBJECTS // 2)], lambda: bytearray(1 << 20)
    numbers = [float(number) for number in range(OBJECTS)]
    random.Random(0).shuffle(numbers)
    return numbers, lambda: bytearray(1 << 20)


def main(shape: str) -> None:
    heap, make = build(shape)
    # The leak lies deeper than all of the heap, so a search passes every object first.
    kept: list[Any] = []
    nest = {"a": {"b": {"c": kept}}}
    del kept
    make()
    time.sleep(6)
    print("measuring", file=sys.stderr, flush=True)
    Path("/proc/self/clear_refs").write_text("5")
    before = status_mib("VmRSS")
    for _ in range(20):
        nest["a"]["b"]["c"].append(make())
        time.sleep(0.05)
    time.sleep(6)
    print("took", status_mib("VmHWM") - before - 20, len(heap))


main(sys.argv[1])
