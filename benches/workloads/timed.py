"""Times one workload of training.py. Usage: timed.py fit|eager|pipeline.

It prints the seconds that the import and the work took, and the anonymous KiB resident at the end.
With PROFILED set, the work runs under TensorFlow's profiler, whose trace has its memory profile.
"""

import os
import re
import sys
import time
from contextlib import nullcontext
from pathlib import Path

started = time.perf_counter()
import training  # noqa: E402

import_seconds = time.perf_counter() - started
work, amount = getattr(training, sys.argv[1])()
work(amount // 15, None)
started = time.perf_counter()
with training.profiler() if "PROFILED" in os.environ else nullcontext():
    work(amount, None)
work_seconds = time.perf_counter() - started
resident = re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]
print("took", import_seconds, work_seconds, resident)
