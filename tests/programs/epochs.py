"""Keeps 100 MiB after each of argv[1] epochs. A helper makes those, and a table that is wanted."""

import sys


def make(mib):
    return bytearray(mib << 20)


def evaluate():
    return make(100)


table, kept = make(150), []
for _ in range(int(sys.argv[1])):
    for _ in range(100):
        scratch = bytes(2 << 20)
    kept.append(evaluate())
assert "fail" not in sys.argv
