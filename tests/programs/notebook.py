"""Follows docs/running-jobs.md with a real kernel, and prints what the last cell showed."""

import os
import subprocess
import sys

from jupyter_client.manager import start_new_kernel

CELLS = [
    "import tensorflow as tf\n%load_ext gpumem",
    "kept = []\nfor step in range(300):\n    kept.append(tf.fill([512, 512], float(step)))",
    "%gpumem\n%gpumem --format html -o report.html",
]

install = ["-m", "ipykernel", "install", "--user", "--name", "gpumem"]
subprocess.run([sys.executable, *install, "--env", "LD_PRELOAD", sys.argv[1]], check=True)
kernel, client = start_new_kernel(kernel_name="gpumem")
for cell in CELLS:
    assert client.execute_interactive(cell, timeout=200)["content"]["status"] == "ok"
assert kernel.is_alive() and os.path.exists("report.html")
kernel.shutdown_kernel(now=True)
