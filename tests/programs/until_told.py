"""Grows slowly until a file named `stop` appears, or its memory runs out."""

import os
import time

kept = []
while not os.path.exists("stop"):
    kept.append(bytearray(1 << 20))
    time.sleep(0.02)
