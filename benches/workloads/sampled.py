"""Runs one workload of training.py under `perf`, once it is warm. Usage: sampled.py NAME OUTPUT."""

import os
import signal
import subprocess
import sys

import training

work, amount = getattr(training, sys.argv[1])()
work(amount // 3, None)
os.environ.pop("LD_PRELOAD")
with subprocess.Popen(["perf", "record", "-o", sys.argv[2], "-p", str(os.getpid())]) as perf:
    work(3 * amount, None)
    perf.send_signal(signal.SIGINT)
