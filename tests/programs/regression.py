"""Keeps a buffer for as many of its 300 steps as argv[1] says."""

import sys

table, kept = bytearray(30 << 20), []
for step in range(300):
    scratch = bytearray(2 << 20)
    if step < int(sys.argv[1]):
        kept.append(bytearray(1 << 20))
