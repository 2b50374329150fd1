"""Grows, and is then sent the signal that argv[1] names."""

import os
import signal
import sys
import time

assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
assert signal.getsignal(signal.SIGINT) == signal.default_int_handler
kept = []
for step in range(600_000):
    kept.append((step, str(step)))
time.sleep(2 if sys.argv[1] == "SIGKILL" else 0)
os.kill(os.getpid(), getattr(signal, sys.argv[1]))
time.sleep(60)
