"""Times one workload of training.py. Usage: timed.py fit|eager|pipeline.

It prints the seconds that the import and the work took, and the anonymous KiB resident at the end.
"""

import re
import sys
import time
from pathlib import Path

started = time.perf_counter()
import training  # noqa: E402

import_seconds = time.perf_counter() - started
work, amount = getattr(training, sys.argv[1])()
work(amount // 15, None)
started = time.perf_counter()
work(amount, None)
work_seconds = time.perf_counter() - started
resident = re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]
print("took", import_seconds, work_seconds, resident)
