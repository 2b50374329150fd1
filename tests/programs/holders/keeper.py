"""One line allocates and another stores. The argument says how the program ends."""

import ctypes
import os
import signal
import struct
import subprocess
import sys

PROCESS_VM_READV, PREAD = 310, 17
KILL, DENY, ALLOW = 0x80000000, 0x00050001, 0x7FFF0000


def forbid(call, action):
    """Installs a seccomp filter, which threads that start later inherit."""
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, call), (6, 0, 0, action), (6, 0, 0, ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program, zero = struct.pack("HP", len(steps), ctypes.addressof(code)), ctypes.c_long(0)
    prctl = ctypes.CDLL(None).prctl
    assert prctl(38, ctypes.c_long(1), zero, zero, zero) == 0
    assert prctl(22, ctypes.c_long(2), program, zero, zero) == 0


class Recorder:
    def __init__(self):
        self.outputs = type("<b>List", (list,), {})()

    def on_batch_end(self, output):
        self.outputs.append(output)


def fit(callbacks, steps):
    for _ in range(steps):
        output = bytearray(1 << 17)
        for callback in callbacks:
            callback.on_batch_end(output)


def wait_for_record():
    """An early record may have the holder and be too short for a verdict."""
    report = b""
    while b"GROWING" not in report or b"filled at" not in report:
        fit(recorders, 20)
        report = subprocess.run([sys.argv[2], "report"], capture_output=True).stdout


ending, recorders = sys.argv[1], [Recorder()]
if ending in ("filtered", "forbidden"):
    forbid(PROCESS_VM_READV, KILL)
if ending == "forbidden":
    forbid(PREAD, DENY)
fit(recorders, 1500)
if ending == "killed":
    wait_for_record()
    os.kill(os.getpid(), signal.SIGKILL)
if ending == "refused":
    bytearray(1 << 30)
