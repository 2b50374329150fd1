"""Exits while daemon threads allocate without the GIL."""

import threading
import time
import zlib


def compress(depth):
    while depth == 0:
        zlib.compress(b"x" * 100)
    compress(depth - 1)


for _ in range(4):
    threading.Thread(target=compress, args=(30,), daemon=True).start()
time.sleep(0.05)
