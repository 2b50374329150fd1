"""Calls the library that tracked.cpp builds, under as many Python frames as a training step has."""

import ctypes
import sys

results = (ctypes.c_double * 4)()


def descend(depth: int) -> None:
    if depth > 0:
        descend(depth - 1)
    else:
        ctypes.CDLL(sys.argv[1]).time_pairs(results)


descend(20)
print("took", *results)
