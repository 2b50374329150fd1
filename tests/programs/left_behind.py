"""Starts a helper that ends after this process does. With `grow`, the helper then leaks."""

import os
import subprocess
import sys
import time

if "helper" in sys.argv:
    print(flush=True)
    sys.stdin.read()
    time.sleep(1.5)  # Long enough that a save is due.
    bytes(1 << 20)
    kept = [bytes([number]) * (1 << 20) for number in range(100) if "grow" in sys.argv]
else:
    command = [sys.executable, *sys.argv, "helper"]
    helper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    helper.stdout.readline()
    # The pipe must stay open until this process is gone.
    os.dup(helper.stdin.fileno())
