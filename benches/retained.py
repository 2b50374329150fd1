"""Runs a script, and prints the MiB that it left resident and not live, and its processor seconds.

The MiB are read as it ends, and again after a quarter of a second. Both are counted from the moment
when TensorFlow has been imported.
"""

import ctypes
import runpy
import sys
import time
from pathlib import Path

import tensorflow  # noqa: F401


class Mallinfo(ctypes.Structure):
    _fields_ = [("fields", ctypes.c_size_t * 10)]


mallinfo = ctypes.CDLL(None).mallinfo2
mallinfo.restype = Mallinfo


def surplus_mib() -> float:
    resident, shared = map(int, Path("/proc/self/statm").read_text().split()[1:3])
    fields = mallinfo().fields
    return float((resident - shared) * 4096 - fields[4] - fields[7]) / 2**20


script = sys.argv[1]
sys.path.insert(0, str(Path(script).parent))
before = surplus_mib()
runpy.run_path(script, run_name="__main__")
at_end = surplus_mib() - before
time.sleep(0.25)
print("retained", at_end, surplus_mib() - before, time.process_time())
