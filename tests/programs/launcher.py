"""Runs its arguments as a command from another folder, through a shell."""

import subprocess
import sys

subprocess.run(["sh", "-c", '"$@"; true', "sh", *sys.argv[1:]], cwd="/", check=True)
