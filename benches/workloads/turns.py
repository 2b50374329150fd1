"""Runs one workload of training.py in short turns, with gpumem switched in and out.

Usage: turns.py fit|eager|pipeline SWITCH_LIBRARY LENGTH [control]. With `control`, it stays out.
It prints the seconds with it, the seconds without, and the share of the time that its threads ran.
"""

import contextlib
import ctypes
import itertools
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import training

STEPS_A_TURN = 10
# A turn that the machine interrupted says nothing, so this share of pairs is dropped at each end.
OUTLYING = 0.05

switch, is_control = ctypes.PyDLL(sys.argv[2]), "control" in sys.argv
pairs: list[dict[bool, float]] = []


def take_turns() -> Iterator[None]:
    """The sides go first by turns, and so share what comes at each epoch's end."""
    for order in itertools.cycle([(True, False), (False, True)]):
        pair = {}
        for is_in in order:
            switch.switch_to(is_in and not is_control)
            started = time.perf_counter()
            yield from [None] * STEPS_A_TURN
            pair[is_in] = time.perf_counter() - started
        pairs.append(pair)


def own_threads_seconds() -> float:
    seconds = 0.0
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            if (task / "comm").read_text().startswith("gpumem"):
                seconds += int((task / "schedstat").read_text().split()[0]) / 1e9
    return seconds


work, amount = getattr(training, sys.argv[1])()
work(amount // 3, lambda: None)
switch.find_references()
began, threads_began = time.perf_counter(), own_threads_seconds()
work(amount * int(sys.argv[3]), take_turns().__next__)
share = max(own_threads_seconds() - threads_began, 0) / (time.perf_counter() - began)
switch.switch_to(True)
pairs.sort(key=lambda pair: pair[True] / pair[False])
cut = int(OUTLYING * len(pairs))
means = [statistics.mean(pair[is_in] for pair in pairs[cut:-cut]) for is_in in (True, False)]
print("took", *means, share)
