"""Runs gpumem, which is argv[1], on itself between its phases, and keeps each output in a file."""

import os
import subprocess
import sys


def gpumem(file: str, verb: str, *flags: str) -> None:
    with open(file, "w") as output:
        command = [sys.argv[1], verb, str(os.getpid()), *flags]
        subprocess.run(command, stdout=output, stderr=output, check=False)


def load(into: list, mib: int) -> None:
    into.extend(bytes(1 << 20) for _ in range(mib))


early: list = []
late: list = []
dropped = bytes(70 << 20)
load(early, 100)
gpumem("unmarked", "diff")
gpumem("marked", "mark", "--name", "first")
load(late, 40)
del dropped
gpumem("since", "diff")
gpumem("marked", "mark", "--name", "second")
