"""Asks gpumem about this process. The script's first argument is the command."""

import os
import subprocess
import sys
import time


def ask():
    """Prints `gpumem why`, once this process has saved its first record."""
    command = [sys.argv[1], "why", str(os.getpid()), "--timeout", "200"]
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    while True:
        # With these descriptors left open it need not fork, for which the service thread would end.
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, close_fds=False
        )
        if "saved no record yet" not in done.stderr:
            return print(done.stdout + done.stderr, flush=True)
        time.sleep(0.1)
