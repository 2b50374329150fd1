"""Leaks under a generator, a method, a lambda and library code. Prints the true stack as JSON."""

import contextlib
import ctypes
import json
import sys
import traceback

kept, truth = [], []
libc = ctypes.CDLL(None)


def walk():
    frames = traceback.walk_stack(sys._getframe(1))
    truth[:] = [[frame.f_code.co_filename, line, frame.f_code.co_name] for frame, line in frames]


class Größe:
    def wächst(self):
        # ctypes lets go of the GIL for the call.
        kept.append((walk(), libc.malloc(1 << 20)))


def steps():
    for _ in range(40):
        yield (lambda: Größe().wächst())()


@contextlib.contextmanager
def 訓練():
    yield list(steps())


with 訓練():
    print(json.dumps(truth))
