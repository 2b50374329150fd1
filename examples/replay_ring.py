"""A replay ring from np.empty takes no memory at first, and more with every slot that is written.

The cure is a ring that can be held in full. Run with `--cured` to see it.
"""

import sys
import time

import numpy as np


def main(cured: bool) -> None:
    ring = np.empty((50 if cured else 20_000, 256, 256), np.float32)
    for step in range(1000):
        frame = np.full((256, 256), step, np.float32)
        ring[step % len(ring)] = frame
        time.sleep(0.002)


if __name__ == "__main__":
    main("--cured" in sys.argv)
