"""Keeps some blocks, says where they are, and waits until its input ends."""

import collections
import ctypes
import platform
import sys

BYTES = 4096
blocks = []


def block():
    data = bytes(BYTES)
    blocks.append(id(data))
    return data


class Recorder:
    def __init__(self):
        self.outputs = [{"step": step, "logits": block()} for step in range(100)]
        self.recent = collections.deque(({step}, (step,)) for step in range(200))


def frames():
    kept = Recorder()
    yield kept


def main(recorders):
    waiting = frames()
    next(waiting)
    runtime = ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_PyRuntime"))
    print(platform.python_version(), runtime, BYTES, *sorted(blocks), flush=True)
    sys.stdin.read()


main([None, Recorder()])
