"""Holds as many 100 MiB tensors as its first argument says, and runs itself with each other one."""

import subprocess
import sys

import tensorflow as tf

try:
    kept = [tf.ones([25, 1024, 1024]) for _ in range(int(sys.argv[1]))]
    print("fitted", flush=True)
except tf.errors.ResourceExhaustedError:
    print("exhausted", flush=True)
for count in sys.argv[2:]:
    subprocess.run([sys.executable, __file__, count], check=True)
